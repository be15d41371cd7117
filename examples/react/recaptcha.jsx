// This component has no setting for a URL, and fetches Google's script unless ours is there first:
// <script src="https://captcha.example.com/recaptcha/api.js?render=explicit"></script>
import { useState } from "react";
import ReCAPTCHA from "react-google-recaptcha";

export default function SignUp() {
  const [token, setToken] = useState(null);
  return (
    <form method="post">
      <ReCAPTCHA sitekey="YOUR-SITEKEY" onChange={setToken} />
      <input type="hidden" name="token" value={token ?? ""} />
      <button disabled={!token}>Send</button>
    </form>
  );
}
