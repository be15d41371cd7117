"""Puzzle ids, challenge ids and tokens. Each carries its own state, sealed, and can be spent once."""

import base64
import secrets
import time
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import Connection, Engine, select

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import spent
from captcha_server.db.secrets import install_secret
from captcha_server.db.upserts import dialect_insert

_CLOCK_SKEW_SECONDS = 600
_SPEND = Prepared(
    lambda dialect: dialect_insert(dialect, spent).on_conflict_do_nothing().returning(spent.c.nonce)
)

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


class Seal[Kind: Ticket]:
    """Authenticated encryption, as URL-safe text. Each kind has its own key, so none can pass for another.

    AES-SIV needs no nonce of its own, since every ticket holds one.
    """

    def __init__(self, engine: Engine, kind: type[Kind]) -> None:
        self._cipher = AESSIV(base64.urlsafe_b64decode(f"{install_secret(engine, kind.__name__)}="))
        self._decoder = msgspec.msgpack.Decoder(kind)

    def close(self, ticket: Kind) -> str:
        return _spelled(self._cipher.encrypt(msgspec.msgpack.encode(ticket), None))

    def open(self, text: str) -> Kind | None:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            # Base64 decoders forgive stray characters. A ticket has one spelling.
            return (
                self._decoder.decode(self._cipher.decrypt(sealed, None)) if _spelled(sealed) == text else None
            )
        except InvalidTag, ValueError:
            return None


def _spelled(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def spend(connection: Connection, ticket: Ticket, retry_key: str | None = None) -> bool:
    """True for the first caller only, in any process, and for later ones who bring its `retry_key`.

    The primary key decides. The caller commits.
    """
    key = {"expires_at": ticket.expires_at, "nonce": ticket.nonce}
    return bool(_SPEND.rows(connection, {**key, "retry_key": retry_key})) or (
        retry_key is not None and connection.scalar(select(spent.c.retry_key).filter_by(**key)) == retry_key
    )


def redeem(connection: Connection, ticket: Ticket) -> None:
    """Spend a visitor's ticket, or refuse one that was used before."""
    if not spend(connection, ticket):
        raise RefusedError(Reason.ALREADY_ANSWERED)


def forget_expired(connection: Connection) -> None:
    connection.execute(spent.delete().where(spent.c.expires_at < time.time() - _CLOCK_SKEW_SECONDS))
