"""The life of a challenge: issued, answered once, and its token verified once."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, Engine

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.dealer import Dealer
from captcha_server.challenges.ledger import Ledger
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site, site_by_secret, site_by_sitekey
from captcha_server.challenges.tickets import Seal, Ticket, spend
from captcha_server.db.secrets import install_secret
from captcha_server.settings import Settings


@dataclass(frozen=True)
class Challenge:
    id: str
    category: str
    tiles: list[bytes]
    expires_in: int


@dataclass(frozen=True)
class Pass:
    token: str
    expires_in: int


class Gate:
    """Each method raises RefusedError with its reason. Hostnames are as `parse_hostname` gives them."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.ledger = Ledger(engine)
        self._engine, self._settings = engine, settings
        self._dealer = Dealer()
        # Separate keys, so that a challenge id can never pass for a token.
        self._challenges = Seal(install_secret(engine, "challenges"))
        self._tokens = Seal(install_secret(engine, "tokens"))

    def is_ready(self) -> bool:
        with self._engine.connect() as connection:
            return bool(self._dealer.deck(connection, starter=True))

    def issue(self, sitekey: str, hostname: str) -> Challenge:
        with self._engine.connect() as connection:
            dealt = self._dealer.deal(connection, _site(connection, sitekey, hostname).gets_starter)
        if dealt is None:
            raise RefusedError(Reason.POOL_EMPTY)
        grid, tiles = dealt
        self.ledger.record(grid)
        now, seconds = time.time(), self._settings.challenge_seconds
        ticket = Ticket(sitekey, hostname, int(now), now + seconds, _spelled(grid.answer))
        return Challenge(self._challenges.close(ticket), grid.category, tiles, seconds)

    def answer(
        self, sitekey: str, hostname: str, challenge_id: str, selected: Collection[int]
    ) -> Pass | None:
        """A pass for exactly the right tiles. A wrong answer spends the challenge too."""
        challenge = self._challenges.open(challenge_id)
        if challenge is None or (challenge.sitekey, challenge.hostname) != (sitekey, hostname):
            raise RefusedError(Reason.INVALID_CHALLENGE)
        if challenge.expired:
            raise RefusedError(Reason.EXPIRED_CHALLENGE)
        with self._engine.connect() as connection:
            _site(connection, sitekey, hostname)
            if not spend(connection, challenge):
                raise RefusedError(Reason.ALREADY_ANSWERED)
        if _spelled(selected) != challenge.answer:
            return None
        seconds = self._settings.token_seconds
        token = Ticket(sitekey, hostname, challenge.issued_at, time.time() + seconds, answer="")
        return Pass(self._tokens.close(token), seconds)

    def verify(self, secret: str, token: str, sitekey: str = "") -> Ticket:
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
            ticket = self._tokens.open(token)
            if ticket is None or ticket.sitekey != site.sitekey or not site.allows(ticket.hostname):
                raise RefusedError(Reason.INVALID_TOKEN)
            if ticket.expired:
                raise RefusedError(Reason.EXPIRED_TOKEN)
            if not spend(connection, ticket):
                raise RefusedError(Reason.ALREADY_VERIFIED)
        return ticket


def _site(connection: Connection, sitekey: str, hostname: str) -> Site:
    site = site_by_sitekey(connection, sitekey)
    if site is None:
        raise RefusedError(Reason.INVALID_SITEKEY)
    if not site.allows(hostname):
        raise RefusedError(Reason.HOSTNAME_NOT_ALLOWED)
    return site


def _spelled(places: Collection[int]) -> str:
    return "".join("1" if place in places else "0" for place in range(GRID_SIZE))
