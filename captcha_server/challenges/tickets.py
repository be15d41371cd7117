"""Challenge ids and tokens. Each carries its own state, sealed, and can be spent once."""

import base64
import secrets
import time

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from captcha_server.db.schema import spent

_CLOCK_SKEW_SECONDS = 600
_SPEND = spent.insert()


class Ticket(msgspec.Struct, frozen=True, array_like=True):
    sitekey: str
    hostname: str
    issued_at: int
    expires_at: float
    answer: str
    """A challenge's has a 0 or a 1 for each tile, so that its length says nothing."""
    nonce: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(15))

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires_at


class Seal:
    """Authenticated encryption of one kind of ticket, as URL-safe text."""

    def __init__(self, secret: str) -> None:
        self._fernet = Fernet(f"{secret}=")

    def close(self, ticket: Ticket) -> str:
        return self._fernet.encrypt(msgspec.msgpack.encode(ticket)).decode().rstrip("=")

    def open(self, text: str) -> Ticket | None:
        padded = text + "=" * (-len(text) % 4)
        try:
            # Base64 decoders forgive stray characters. A ticket has one spelling.
            if base64.urlsafe_b64encode(base64.urlsafe_b64decode(padded)).decode().rstrip("=") != text:
                return None
            return msgspec.msgpack.decode(self._fernet.decrypt(padded), type=Ticket)
        except (InvalidToken, ValueError):
            return None


def spend(connection: Connection, ticket: Ticket) -> bool:
    """True for the first caller only, in any process: the primary key decides."""
    try:
        connection.execute(_SPEND, {"nonce": ticket.nonce, "expires_at": ticket.expires_at})
        connection.commit()
    except IntegrityError:
        connection.rollback()
        return False
    return True


def forget_expired(connection: Connection) -> None:
    connection.execute(spent.delete().where(spent.c.expires_at < time.time() - _CLOCK_SKEW_SECONDS))
