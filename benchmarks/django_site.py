"""django-simple-captcha, with one middleware and lasting connections, on our SQLite and gunicorn set-up."""

import logging
import os
import warnings

import django
from django.conf import settings

logging.disable(logging.ERROR)  # It warns of its test mode in every process.
warnings.simplefilter("ignore", RuntimeWarning)
settings.configure(
    SECRET_KEY="only for this benchmark",
    ALLOWED_HOSTS=["localhost"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["captcha"],
    CAPTCHA_TEST_MODE=True,  # It takes "passed" for the answer, and still deletes the challenge.
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": f"{os.environ['CAPTCHA_DATA_DIR']}/django.db",
            "CONN_MAX_AGE": None,
            "OPTIONS": {
                "init_command": "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
            },
        }
    },
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],  # It sets Content-Length.
)
django.setup()

from captcha.fields import CaptchaField  # noqa: E402
from django import forms, http, urls  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402


class Form(forms.Form):
    captcha = CaptchaField()


urlpatterns = [
    urls.path("captcha/", urls.include("captcha.urls")),
    urls.path("submit", lambda request: http.JsonResponse({"success": Form(request.POST).is_valid()})),
]
application = get_wsgi_application()

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
