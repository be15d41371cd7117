"""Where reCAPTCHA v2, hCaptcha and Turnstile differ on the server."""

from collections.abc import Mapping
from dataclasses import dataclass

from captcha_server.challenges.refusals import Reason

_ONE_CODE_FOR_STALE = {
    Reason.EXPIRED_TOKEN: "timeout-or-duplicate",
    Reason.ALREADY_VERIFIED: "timeout-or-duplicate",
    Reason.NOT_THE_TEST_TOKEN: Reason.INVALID_TOKEN,
}


@dataclass(frozen=True)
class Protocol:
    script: str
    verify: str
    token_seconds: int
    codes: Mapping[Reason, str]
    """Its names for reasons, where they are not hCaptcha's."""
    test_sitekeys: tuple[str, ...]
    test_secret: str
    test_token: str
    """The vendor's published keys, which always pass once the operator sets CAPTCHA_TEST_KEYS."""


RECAPTCHA = Protocol(
    script="/recaptcha/api.js",
    verify="/recaptcha/api/siteverify",
    token_seconds=120,
    codes=_ONE_CODE_FOR_STALE,
    test_sitekeys=("6LeIxAcTAAAAAJcZVRqyHh71UMIEGNQ_MXjiZKhI",),
    test_secret="6LeIxAcTAAAAAGG-vFI1TnRWxMZNFuojJ4WifJWe",
    test_token="test-token-" * 10,
)
HCAPTCHA = Protocol(
    script="/1/api.js",
    verify="/siteverify",
    token_seconds=120,
    codes={},
    test_sitekeys=("10000000-ffff-ffff-ffff-000000000001",),
    test_secret="0x" + "0" * 40,
    test_token="10000000-aaaa-bbbb-cccc-000000000001",
)
TURNSTILE = Protocol(
    script="/turnstile/v0/api.js",
    verify="/turnstile/v0/siteverify",
    token_seconds=300,
    codes=_ONE_CODE_FOR_STALE,
    test_sitekeys=("1x00000000000000000000AA", "1x00000000000000000000BB"),
    test_secret="1x0000000000000000000000000000000AA",
    test_token="XXXX.DUMMY.TOKEN.XXXX",
)
PROTOCOLS = {"recaptcha": RECAPTCHA, "hcaptcha": HCAPTCHA, "turnstile": TURNSTILE}
