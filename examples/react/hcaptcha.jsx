import HCaptcha from "@hcaptcha/react-hcaptcha";
import { useState } from "react";

export default function SignUp() {
  const [token, setToken] = useState("");
  return (
    <form method="post">
      <HCaptcha
        apihost="https://captcha.example.com"
        sentry={false} // Otherwise the component reports load failures to hCaptcha.
        sitekey="YOUR-SITEKEY"
        onVerify={setToken}
        onExpire={() => setToken("")}
      />
      <input type="hidden" name="token" value={token} />
      <button disabled={!token}>Send</button>
    </form>
  );
}
