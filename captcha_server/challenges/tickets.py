"""Puzzle ids, challenge ids and tokens. Each carries its own state, sealed, and can be spent once."""

import base64
import secrets
import time
from typing import Generic, Literal, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import Connection, Engine, bindparam, select
from sqlalchemy.exc import IntegrityError

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.db.schema import spent
from captcha_server.db.secrets import install_secret

_CLOCK_SKEW_SECONDS = 600
_SPEND = spent.insert()
_SPENT_WITH = select(spent.c.retry_key).where(spent.c.nonce == bindparam("nonce"))

Route = Literal["grid", "proof", "test"]


class Ticket(msgspec.Struct, frozen=True, array_like=True, kw_only=True):
    """Encryption does not hide length, so whatever depends on a grid's answer has a fixed size."""

    sitekey: str
    hostname: str
    expires_at: float
    issued_at: int = msgspec.field(default_factory=lambda: int(time.time()))
    nonce: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(15))

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires_at


class PuzzleTicket(Ticket, frozen=True, kw_only=True):
    hashes: int


class ProofTicket(PuzzleTicket, frozen=True, kw_only=True):
    client: str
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
    client: str
    answer: str
    """A 0 or a 1 for each tile."""
    sources: bytes
    grids: int
    recipe_id: int
    first_try: bool


class Token(Ticket, frozen=True, kw_only=True):
    route: Route
    action: str = ""
    cdata: str = ""


Kind = TypeVar("Kind", bound=Ticket)


class Seal(Generic[Kind]):
    """Authenticated encryption, as URL-safe text. Each kind has its own key, so none can pass for another."""

    def __init__(self, engine: Engine, kind: type[Kind]) -> None:
        self._kind, self._fernet = kind, Fernet(f"{install_secret(engine, kind.__name__)}=")

    def close(self, ticket: Kind) -> str:
        return self._fernet.encrypt(msgspec.msgpack.encode(ticket)).decode().rstrip("=")

    def open(self, text: str) -> Kind | None:
        padded = text + "=" * (-len(text) % 4)
        try:
            # Base64 decoders forgive stray characters. A ticket has one spelling.
            if base64.urlsafe_b64encode(base64.urlsafe_b64decode(padded)).decode().rstrip("=") != text:
                return None
            return msgspec.msgpack.decode(self._fernet.decrypt(padded), type=self._kind)
        except (InvalidToken, ValueError):
            return None


def spend(connection: Connection, ticket: Ticket, retry_key: str | None = None) -> bool:
    """True for the first caller only, in any process, and for later ones who bring its `retry_key`.

    The primary key decides. The caller commits; a refusal rolls its transaction back.
    """
    try:
        connection.execute(
            _SPEND, {"nonce": ticket.nonce, "expires_at": ticket.expires_at, "retry_key": retry_key}
        )
    except IntegrityError:
        connection.rollback()
        return retry_key is not None and connection.scalar(_SPENT_WITH, {"nonce": ticket.nonce}) == retry_key
    return True


def redeem(connection: Connection, ticket: Ticket) -> None:
    """Spend a visitor's ticket, or refuse one that was used before."""
    if not spend(connection, ticket):
        raise RefusedError(Reason.ALREADY_ANSWERED)


def forget_expired(connection: Connection) -> None:
    connection.execute(spent.delete().where(spent.c.expires_at < time.time() - _CLOCK_SKEW_SECONDS))
