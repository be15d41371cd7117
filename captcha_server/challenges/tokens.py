"""Tokens: made on a pass, and verified once."""

from dataclasses import dataclass

from sqlalchemy import Engine

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import site_by_secret
from captcha_server.challenges.tickets import Route, Seal, Ticket, Token, spend
from captcha_server.challenges.visitors import Visitor


@dataclass(frozen=True)
class Purpose:
    """What the page wants of its token."""

    seconds: int
    action: str = ""
    cdata: str = ""


@dataclass(frozen=True)
class Pass:
    token: str
    expires_in: int


class Tokens:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._seal = engine, Seal(engine, Token)

    def grant(self, visitor: Visitor, challenge: Ticket, route: Route, purpose: Purpose) -> Pass:
        details = {"issued_at": challenge.issued_at, "action": purpose.action, "cdata": purpose.cdata}
        return Pass(
            self._seal.close(visitor.ticket(Token, purpose.seconds, route=route, **details)), purpose.seconds
        )

    def verify(self, secret: str, token: str, sitekey: str = "", retry_key: str | None = None) -> Token:
        """Spend a token. Only its own site can, so a refusal for any other cause leaves it whole."""
        if not secret:
            raise RefusedError(Reason.MISSING_SECRET)
        with self._engine.connect() as connection:
            site = site_by_secret(connection, secret)
            if site is None:
                raise RefusedError(Reason.INVALID_SECRET)
            if sitekey and sitekey != site.sitekey:
                raise RefusedError(Reason.SITEKEY_MISMATCH)
            if not token:
                raise RefusedError(Reason.MISSING_TOKEN)
            ticket = self._seal.open(token)
            if ticket is None or ticket.sitekey != site.sitekey or not site.allows(ticket.hostname):
                raise RefusedError(Reason.INVALID_TOKEN)
            if ticket.expired:
                raise RefusedError(Reason.EXPIRED_TOKEN)
            if not spend(connection, ticket, retry_key):
                raise RefusedError(Reason.ALREADY_VERIFIED)
            connection.commit()
        return ticket
