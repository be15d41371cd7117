"""Passes: what a token buys, and what the visitor's cookie holds.

A pass allows a number of requests. They are divided into blocks, and a process spends a block as it would
spend a ticket, then counts that block's requests in memory. So all processes together never allow more than
the number, and only the first request of a block writes to the database.
"""

import logging
import math
import threading
import time
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from captcha_server.challenges.tickets import Seal, Ticket, Token, redeem, spend
from captcha_server.challenges.traffic import HOUR
from captcha_server.challenges.visitors import Visitor
from captcha_server.errors import cause_of
from captcha_server.protect.rules import Need, Rules

_MOST_BLOCKS = 100
_PASSES_REMEMBERED = 20_000  # A pass that is forgotten loses the rest of one block.
_SHARE_FOR_NEW_PAGES = 0.9

log = logging.getLogger(__name__)


class PassTicket(Ticket, frozen=True, kw_only=True):
    network: str
    requests: int
    meets: Need


@dataclass(slots=True)
class _Allowance:
    """The requests of a pass that this process holds, numbered from `next` up to `end`."""

    next: int = 0
    end: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Passes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tokens, self._passes = Seal(engine, Token), Seal(engine, PassTicket)
        self._allowance = lru_cache(_PASSES_REMEMBERED)(lambda nonce: _Allowance())

    def buy(self, visitor: Visitor, sealed_token: str, rules: Rules) -> str:
        """Spend a token of the visitor's site and hostname, and return a sealed pass. Raises RefusedError."""
        token = self._tokens.open_for(visitor, sealed_token)
        with self._engine.begin() as connection:
            redeem(connection, token)
        sealed, _ = self._passes.issue(
            visitor,
            token.era,
            rules.hours * HOUR,
            network=visitor.client.network,
            requests=rules.requests,
            meets=Need.PASS if token.route == "free" else Need.GRID,
        )
        return sealed

    def open(self, visitor: Visitor, sealed: str) -> PassTicket | None:
        """A live pass for this site, hostname and network."""
        ticket = self._passes.open(sealed)
        holder = visitor.sitekey, visitor.hostname, visitor.client.network
        if ticket is None or ticket.expired or (ticket.sitekey, ticket.hostname, ticket.network) != holder:
            return None
        return ticket

    def use(self, ticket: PassTicket, *, new_page: bool) -> bool:
        """Count one request, unless the pass is used up.

        The end of a pass opens no new page. It is kept for the pictures and forms of pages that are already
        open, which cannot show a check.
        """
        share = _SHARE_FOR_NEW_PAGES if new_page else 1
        if time.time() - ticket.issued_at > share * (ticket.expires_at - ticket.issued_at):
            return False
        allowance = self._allowance(ticket.nonce)
        with allowance.lock:
            if allowance.next == allowance.end < ticket.requests:
                allowance.next, allowance.end = self._take_block(ticket, allowance.end)
            if allowance.next >= share * ticket.requests:
                return False
            allowance.next += 1
            return True

    def _take_block(self, ticket: PassTicket, first: int) -> tuple[int, int]:
        """The start and end of the first block from `first` on that no process has taken, or an empty one."""
        size, start = math.ceil(ticket.requests / _MOST_BLOCKS), first
        try:
            with self._engine.begin() as connection:
                while start < ticket.requests and not spend(connection, _block(ticket, start)):
                    start += size
        except SQLAlchemyError as error:
            # The site stays up for those who have passed. Each process then counts for itself.
            log.error("The database is unavailable: %s", cause_of(error))
        return min(start, ticket.requests), min(start + size, ticket.requests)


def _block(ticket: PassTicket, start: int) -> PassTicket:
    return msgspec.structs.replace(ticket, nonce=f"{ticket.nonce} {start}")
