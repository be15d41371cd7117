"""Flask-WTF, unmodified. Run with `flask run`."""

import secrets

from flask import Flask, render_template_string
from flask_wtf import FlaskForm, RecaptchaField

app = Flask(__name__)
app.config.update(
    SECRET_KEY=secrets.token_hex(),
    RECAPTCHA_SCRIPT="https://captcha.example.com/recaptcha/api.js",
    RECAPTCHA_VERIFY_SERVER="https://captcha.example.com/recaptcha/api/siteverify",
    RECAPTCHA_PUBLIC_KEY="YOUR-SITEKEY",
    RECAPTCHA_PRIVATE_KEY="YOUR-SECRET",
)
PAGE = '<form method="post">{{ form.csrf_token }}{{ form.captcha }}<button>Send</button></form>'


class SignUp(FlaskForm):
    captcha = RecaptchaField()


@app.route("/", methods=["GET", "POST"])
def sign_up() -> str:
    form = SignUp()
    if form.is_submitted():
        return "Welcome" if form.validate() else "Refused"
    return render_template_string(PAGE, form=form)
