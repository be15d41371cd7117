"""Tickets: the ids of proofs of work and challenges, and tokens.

Each carries its own state, sealed, and can be spent once. A spent ticket is remembered until it has expired.
A clock that is set back could make a forgotten ticket valid again, so tickets belong to an era. When the
clock is found to be earlier than a time whose tickets were forgotten, a new era begins and ends all of them.
"""

import base64
import secrets
import time
from typing import Any, Literal, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import ClauseElement, Connection, Engine, bindparam, select

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.visitors import Client, Visitor
from captcha_server.db.prepared import Database, Prepared
from captcha_server.db.schema import spent, ticket_era
from captcha_server.db.secrets import install_secret
from captcha_server.db.upserts import dialect_insert

_CLOCK_SKEW_SECONDS = 600

Route = Literal["grid", "proof", "free", "test"]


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
    earns_free_passes: bool


class Token(Ticket, frozen=True, kw_only=True):
    route: Route
    action: str = ""
    cdata: str = ""
    score: float | None = None
    """Only reCAPTCHA v3's tokens have one."""


class UnjudgedToken(Ticket, frozen=True, kw_only=True):
    """reCAPTCHA v3's token, which becomes a free pass or a refusal when it is verified.

    Pages ask for many that they never use, and those must not use up their visitor's free passes.
    """

    client: Client
    action: str

    def as_free_pass(self, score: float) -> Token:
        shared = {name: getattr(self, name) for name in Ticket.__struct_fields__}
        return Token(**shared, route="free", action=self.action, score=score)


class Receipt(NamedTuple):
    """What is kept with a spent ticket, so that a request whose reply was lost can get the same reply."""

    request: str
    """A digest of the request, or empty if it is not to be repeated."""
    spent_at: float
    unfinished: bool = False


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
        return self._sealed(ticket), ticket

    def exchange(self, earlier: Ticket, expires_at: float, **fields: Any) -> str:
        """The ticket that a spent one earns. The same arguments give the same ticket, which works once."""
        if expires_at <= time.time():
            raise RefusedError(Reason.EXPIRED_CHALLENGE)
        same = {name: getattr(earlier, name) for name in ("sitekey", "hostname", "issued_at")}
        return self._sealed(self._kind(expires_at=expires_at, nonce=f"{earlier.nonce}+", **same, **fields))

    def _sealed(self, ticket: Kind) -> str:
        return _as_text(self._cipher.encrypt(msgspec.msgpack.encode(ticket), None))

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
    columns = spent.c["expires_at", "nonce", "retry_key"]
    row = select(*(bindparam(column.name, type_=column.type) for column in columns)).where(
        ticket_era.c.number == bindparam("era"), ticket_era.c.forgotten_until <= bindparam("now")
    )
    insert = dialect_insert(dialect, spent).from_select(columns.keys(), row)
    return insert.on_conflict_do_nothing().returning(spent.c.nonce)


_SPEND = Prepared(_spending)
_KEPT = Prepared(
    lambda _: select(spent.c.retry_key).filter_by(
        expires_at=bindparam("expires_at"), nonce=bindparam("nonce")
    )
)
_NEXT_ERA = Prepared(
    lambda _: (
        ticket_era.update()
        .where(ticket_era.c.number == bindparam("last"))
        .values(number=ticket_era.c.number + 1, forgotten_until=0)
        .returning(ticket_era.c.number)
    )
)


def spend(database: Database, ticket: Ticket, retry_key: str | None = None) -> bool:
    """True for the first caller only, in any process, and for later ones who bring its `retry_key`.

    The primary key decides.
    """
    return _insert(database, ticket, retry_key) or (
        retry_key is not None and _kept_with(database, ticket) == retry_key
    )


def redeem(database: Database, ticket: Ticket) -> None:
    """Spend a visitor's ticket, or refuse one that was used before."""
    if not spend(database, ticket):
        raise RefusedError(Reason.ALREADY_ANSWERED)


def redeem_repeatably(database: Database, ticket: Ticket, receipt: Receipt) -> Receipt:
    """Spend a ticket and return this receipt, or the earlier one if the same request has spent it."""
    if _insert(database, ticket, _receipt_text(receipt)):
        return receipt
    if earlier := find_receipt(database, ticket, receipt.request):
        return earlier
    raise RefusedError(Reason.ALREADY_ANSWERED)


def keep_receipt(connection: Connection, ticket: Ticket, receipt: Receipt) -> None:
    """Add a receipt to a ticket that had to be spent before its outcome was known."""
    connection.execute(spent.update().filter_by(**_key(ticket)).values(retry_key=_receipt_text(receipt)))


def find_receipt(database: Database, ticket: Ticket, request: str) -> Receipt | None:
    kept = request and _kept_with(database, ticket)
    receipt = msgspec.json.decode(kept, type=Receipt) if kept else None
    return receipt if receipt and receipt.request == request else None


def _receipt_text(receipt: Receipt) -> str | None:
    return msgspec.json.encode(receipt).decode() if receipt.request else None


def _key(ticket: Ticket) -> dict[str, Any]:
    return {"expires_at": ticket.expires_at, "nonce": ticket.nonce}


def _insert(database: Database, ticket: Ticket, kept: str | None) -> bool:
    values = {"retry_key": kept, "era": ticket.era, "now": min(time.time(), ticket.expires_at)}
    return bool(_SPEND.rows(database, _key(ticket) | values))


def _kept_with(database: Database, ticket: Ticket) -> str | None:
    rows = _KEPT.rows(database, _key(ticket))
    return rows[0][0] if rows else None


def current_era(database: Database, number: int, forgotten_until: float) -> int:
    """The era of new tickets, given the row of `ticket_era`. It begins the next if the clock was set back."""
    if forgotten_until <= time.time():
        return number
    _NEXT_ERA.rows(database, {"last": number})
    return number + 1


def forget_expired(connection: Connection) -> None:
    until = time.time() - _CLOCK_SKEW_SECONDS
    if connection.execute(spent.delete().where(spent.c.expires_at < until)).rowcount:
        later = ticket_era.update().where(ticket_era.c.forgotten_until < until)
        connection.execute(later.values(forgotten_until=until))
