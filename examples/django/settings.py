"""Three Django clients, unmodified. A real site needs one.

Run with `python -m django runserver --settings settings`.
"""

import secrets

SECRET_KEY = secrets.token_hex()
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "urls"
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
INSTALLED_APPS = ["hcaptcha", "django_recaptcha", "turnstile"]

HCAPTCHA_JS_API_URL = "https://captcha.example.com/1/api.js"
HCAPTCHA_VERIFY_URL = "https://captcha.example.com/siteverify"
HCAPTCHA_SITEKEY = "YOUR-SITEKEY"
HCAPTCHA_SECRET = "YOUR-SECRET"

RECAPTCHA_DOMAIN = "captcha.example.com"  # django-recaptcha always uses HTTPS.
RECAPTCHA_PUBLIC_KEY = "YOUR-SITEKEY"
RECAPTCHA_PRIVATE_KEY = "YOUR-SECRET"

TURNSTILE_JS_API_URL = "https://captcha.example.com/turnstile/v0/api.js"
TURNSTILE_VERIFY_URL = "https://captcha.example.com/turnstile/v0/siteverify"
TURNSTILE_SITEKEY = "YOUR-SITEKEY"
TURNSTILE_SECRET = "YOUR-SECRET"
