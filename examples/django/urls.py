from django import forms
from django.http import HttpRequest, HttpResponse
from django.template import RequestContext, Template
from django.urls import path
from django_recaptcha.fields import ReCaptchaField
from django_recaptcha.widgets import ReCaptchaV2Invisible, ReCaptchaV3
from hcaptcha.fields import hCaptchaField
from turnstile.fields import TurnstileField

PAGE = '<form method="post">{% csrf_token %}{{ form.captcha }}<button>Send</button></form>'


class WithHcaptcha(forms.Form):
    captcha = hCaptchaField()


class WithRecaptcha(forms.Form):
    captcha = ReCaptchaField()


class WithInvisibleRecaptcha(forms.Form):
    captcha = ReCaptchaField(widget=ReCaptchaV2Invisible)


class WithRecaptchaV3(forms.Form):
    """The site needs `--puzzle auto`."""

    captcha = ReCaptchaField(widget=ReCaptchaV3(action="signup", required_score=0.5))


class WithTurnstile(forms.Form):
    captcha = TurnstileField()


def sign_up(request: HttpRequest, form: type[forms.Form]) -> HttpResponse:
    if request.method == "POST":
        return HttpResponse("Welcome" if form(request.POST).is_valid() else "Refused")
    return HttpResponse(Template(PAGE).render(RequestContext(request, {"form": form()})))


urlpatterns = [
    path("", sign_up, {"form": WithHcaptcha}),
    path("recaptcha", sign_up, {"form": WithRecaptcha}),
    path("invisible", sign_up, {"form": WithInvisibleRecaptcha}),
    path("v3", sign_up, {"form": WithRecaptchaV3}),
    path("turnstile", sign_up, {"form": WithTurnstile}),
]
