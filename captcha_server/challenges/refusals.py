"""Why a visitor's or a site's request is refused."""

from enum import StrEnum


class Reason(StrEnum):
    """The second group are siteverify's error codes, as hCaptcha spells them."""

    BAD_REQUEST = "bad-request"
    INVALID_SITEKEY = "invalid-sitekey"
    HOSTNAME_NOT_ALLOWED = "hostname-not-allowed"
    POOL_EMPTY = "pool-empty"
    INVALID_CHALLENGE = "invalid-challenge"
    EXPIRED_CHALLENGE = "expired-challenge"
    ALREADY_ANSWERED = "already-answered"
    WRONG_SOLUTION = "wrong-solution"
    MORE_WORK = "more-work"
    TOO_SOON = "too-soon"
    QUOTA_SPENT = "quota-spent"
    NO_PROOF_ROUTE = "no-proof-route"
    GRID_REQUIRED = "grid-required"
    DATABASE_UNAVAILABLE = "database-unavailable"
    INTERNAL_ERROR = "internal-error"

    MISSING_SECRET = "missing-input-secret"
    INVALID_SECRET = "invalid-input-secret"
    MISSING_TOKEN = "missing-input-response"
    INVALID_TOKEN = "invalid-input-response"
    EXPIRED_TOKEN = "expired-input-response"
    ALREADY_VERIFIED = "already-seen-response"
    SITEKEY_MISMATCH = "sitekey-secret-mismatch"
    NOT_THE_TEST_TOKEN = "not-using-dummy-passcode"


class RefusedError(Exception):
    def __init__(self, reason: Reason, retry_after: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.retry_after = reason, retry_after


class LowScoreError(RefusedError):
    """A reCAPTCHA v3 token of a visitor who would have been shown a grid."""

    def __init__(self, score: float, action: str) -> None:
        super().__init__(Reason.GRID_REQUIRED)
        self.score, self.action = score, action
