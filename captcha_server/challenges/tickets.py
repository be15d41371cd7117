"""Tickets: the ids of proofs of work and challenges, and tokens.

Each carries its own state, sealed, and can be spent once. A spent ticket is remembered until it has expired.
A clock that is set back could make a forgotten ticket valid again, so tickets belong to an era. When the
clock is found to be earlier than a time whose tickets were forgotten, a new era begins and ends all of them.
"""

import base64
import secrets
import time
from typing import Any, Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import ClauseElement, Connection, Engine, bindparam, select

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.visitors import Client, Visitor
from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import spent, ticket_era
from captcha_server.db.secrets import install_secret
from captcha_server.db.upserts import dialect_insert

_CLOCK_SKEW_SECONDS = 600

Route = Literal["grid", "proof", "test"]


class Ticket(msgspec.Struct, frozen=True, array_like=True, kw_only=True):
    """Encryption does not hide length, so whatever depends on a grid's answer has a fixed size."""

    sitekey: str
    hostname: str
    expires_at: float
    issued_at: int = msgspec.field(default_factory=lambda: int(time.time()))
    nonce: str = ""
    """Its era, a dot, and random text."""

    @property
    def era(self) -> int:
        return int(self.nonce.rpartition(".")[0] or 0)

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires_at


class WorkTicket(Ticket, frozen=True, kw_only=True):
    """The id of the proof of work that buys one attempt."""

    hashes: int


class ProofTicket(WorkTicket, frozen=True, kw_only=True):
    """The id of the larger proof of work on the route without pictures."""

    client: Client
    ready_at: float


class History(msgspec.Struct, frozen=True, array_like=True):
    """What a visitor did on earlier grids."""

    first_grid: bytes = b""
    """Its sources, while a second grid is owed."""
    first_right: bool = True
    missed: bytes = b""
    """The sources that the last failed grid got wrong."""


class HistoryTicket(Ticket, frozen=True, kw_only=True):
    history: History


class GridTicket(HistoryTicket, frozen=True, kw_only=True):
    client: Client
    answer: bytes
    """A 0 or a 1 for each tile."""
    sources: bytes
    grids: int
    difficulty: str
    recipe_id: int
    first_try: bool


class Token(Ticket, frozen=True, kw_only=True):
    route: Route
    action: str = ""
    cdata: str = ""


class Seal[Kind: Ticket]:
    """Authenticated encryption, as URL-safe text. Each kind has its own key, so none can pass for another.

    AES-SIV needs no nonce of its own, since every ticket holds one.
    """

    def __init__(self, engine: Engine, kind: type[Kind]) -> None:
        self._cipher = AESSIV(base64.urlsafe_b64decode(f"{install_secret(engine, kind.__name__)}="))
        self._kind, self._decoder = kind, msgspec.msgpack.Decoder(kind)

    def issue(self, visitor: Visitor, era: int, seconds: float, **fields: Any) -> tuple[str, Kind]:
        """A new ticket for the visitor's site and page, sealed and as it is."""
        expires_at, nonce = time.time() + seconds, f"{era}.{secrets.token_urlsafe(15)}"
        ticket = self._kind(
            sitekey=visitor.sitekey, hostname=visitor.hostname, expires_at=expires_at, nonce=nonce, **fields
        )
        return _as_text(self._cipher.encrypt(msgspec.msgpack.encode(ticket), None)), ticket

    def open(self, text: str) -> Kind | None:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            # Base64 decoders forgive stray characters, but a ticket must have only one spelling.
            return (
                self._decoder.decode(self._cipher.decrypt(sealed, None)) if _as_text(sealed) == text else None
            )
        except InvalidTag, ValueError:
            return None

    def open_for(self, visitor: Visitor, text: str) -> Kind:
        """A live ticket for this site and page. Addresses change, so any client may bring it."""
        ticket = self.open(text)
        if ticket is None or (ticket.sitekey, ticket.hostname) != (visitor.sitekey, visitor.hostname):
            raise RefusedError(Reason.INVALID_CHALLENGE)
        if ticket.expired:
            raise RefusedError(Reason.EXPIRED_CHALLENGE)
        return ticket


def _as_text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def _spending(dialect: str) -> ClauseElement:
    row = select(*(bindparam(column.name, type_=column.type) for column in spent.c)).where(
        ticket_era.c.number == bindparam("era"), ticket_era.c.forgotten_until <= bindparam("now")
    )
    insert = dialect_insert(dialect, spent).from_select(spent.c.keys(), row)
    return insert.on_conflict_do_nothing().returning(spent.c.nonce)


_SPEND = Prepared(_spending)
_ERA = Prepared(lambda _: select(ticket_era.c.number, ticket_era.c.forgotten_until))


def spend(connection: Connection, ticket: Ticket, retry_key: str | None = None) -> bool:
    """True for the first caller only, in any process, and for later ones who bring its `retry_key`.

    The primary key decides. The caller commits.
    """
    key = {"expires_at": ticket.expires_at, "nonce": ticket.nonce}
    values = key | {"retry_key": retry_key, "era": ticket.era, "now": min(time.time(), ticket.expires_at)}
    return bool(_SPEND.rows(connection, values)) or (
        retry_key is not None and connection.scalar(select(spent.c.retry_key).filter_by(**key)) == retry_key
    )


def redeem(connection: Connection, ticket: Ticket) -> None:
    """Spend a visitor's ticket, or refuse one that was used before."""
    if not spend(connection, ticket):
        raise RefusedError(Reason.ALREADY_ANSWERED)


def current_era(connection: Connection) -> int:
    """The era of new tickets. It begins the next one if the clock was set back, which the caller commits."""
    [(number, forgotten_until)] = _ERA.rows(connection)
    if forgotten_until <= time.time():
        return int(number)
    this = ticket_era.update().where(ticket_era.c.number == number)
    connection.execute(this.values(number=number + 1, forgotten_until=0))
    return int(number + 1)


def forget_expired(connection: Connection) -> None:
    until = time.time() - _CLOCK_SKEW_SECONDS
    if connection.execute(spent.delete().where(spent.c.expires_at < until)).rowcount:
        later = ticket_era.update().where(ticket_era.c.forgotten_until < until)
        connection.execute(later.values(forgotten_until=until))
