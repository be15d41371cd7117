import VueHcaptcha from "@hcaptcha/vue3-hcaptcha";
import { h } from "vue";

// The widget fills the form's h-captcha-response field.
export default () =>
  h("form", { method: "post" }, [
    h(VueHcaptcha, { apiEndpoint: "https://captcha.example.com/1/api.js", sitekey: "YOUR-SITEKEY" }),
    h("button", "Send"),
  ]);
