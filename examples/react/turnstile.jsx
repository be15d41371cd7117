// This component has no setting for a URL. It takes the script that has this id:
// <script id="cf-turnstile-script" src="https://captcha.example.com/turnstile/v0/api.js?render=explicit"></script>
import { Turnstile } from "@marsidev/react-turnstile";
import { useState } from "react";

export default function SignUp() {
  const [token, setToken] = useState("");
  return (
    <form method="post">
      <Turnstile siteKey="YOUR-SITEKEY" injectScript={false} onSuccess={setToken} onExpire={() => setToken("")} />
      <input type="hidden" name="token" value={token} />
      <button disabled={!token}>Send</button>
    </form>
  );
}
