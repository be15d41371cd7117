// The site needs `--puzzle auto`. The provider has no setting for a URL. It takes the script that has this id:
// <script id="google-recaptcha-v3" src="https://captcha.example.com/recaptcha/api.js?render=YOUR-SITEKEY"></script>
import { useState } from "react";
import { GoogleReCaptchaProvider, useGoogleReCaptcha } from "react-google-recaptcha-v3";

function Form() {
  const { executeRecaptcha } = useGoogleReCaptcha();
  const [token, setToken] = useState("");
  return (
    <form method="post">
      <input type="hidden" name="token" value={token} />
      <button type="button" disabled={!executeRecaptcha} onClick={() => executeRecaptcha("signup").then(setToken)}>
        Check
      </button>
    </form>
  );
}

export default function SignUp() {
  return (
    <GoogleReCaptchaProvider reCaptchaKey="YOUR-SITEKEY">
      <Form />
    </GoogleReCaptchaProvider>
  );
}
