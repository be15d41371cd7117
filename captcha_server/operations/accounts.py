"""Users, their sign-ins, and the log of who changed what. There is no default user."""

import hashlib
import re
import secrets as random_secrets
import time
from collections.abc import Sequence

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, Engine, select
from sqlalchemy.exc import IntegrityError

from captcha_server.challenges.buckets import Bucket, add_units
from captcha_server.db.schema import changes, secrets, sign_ins, users
from captcha_server.db.upserts import upsert
from captcha_server.errors import CaptchaError

SIGN_IN_SECONDS = 14 * 24 * 3600
SHORTEST_PASSWORD = 10

_SET_UP = "set-up"
_TRIES_A_CLIENT, _TRIES_A_USER = 5, 30
_HASHER = PasswordHasher()


class ThrottledError(CaptchaError):
    pass


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[\w.@+-]{1,80}", name.strip()):
        raise CaptchaError("A user name is 1 to 80 letters, digits and . @ + - _ with no spaces.")
    return name.strip().casefold()


def hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= 1000:
        raise CaptchaError(f"A password needs {SHORTEST_PASSWORD} to 1,000 characters.")
    return _HASHER.hash(password)


def list_users(engine: Engine) -> Sequence[str]:
    with engine.connect() as connection:
        return connection.scalars(select(users.c.name).order_by(users.c.name)).all()


def add_user(engine: Engine, name: str, password_hash: str, set_up_key: str | None = None) -> None:
    """Any new user uses up the set-up link. With `set_up_key`, the link must still be good."""
    with engine.begin() as connection:
        link = connection.scalar(secrets.delete().where(secrets.c.name == _SET_UP).returning(secrets.c.value))
        if set_up_key is not None and link != _digest(set_up_key):
            raise CaptchaError("This set-up link has been used or replaced.")
        try:
            connection.execute(users.insert().values(name=checked_name(name), password_hash=password_hash))
        except IntegrityError as error:
            raise CaptchaError(f"There is a user {name!r} already. `user reset` sets a password.") from error


def reset_password(engine: Engine, name: str, password_hash: str) -> None:
    """It also signs the user out everywhere."""
    with engine.begin() as connection:
        name = _listed(connection, name)
        connection.execute(users.update().where(users.c.name == name).values(password_hash=password_hash))
        connection.execute(sign_ins.delete().where(sign_ins.c.user == name))


def remove_user(engine: Engine, name: str) -> None:
    with engine.begin() as connection:
        connection.execute(users.delete().where(users.c.name == _listed(connection, name)))


def new_set_up_key(engine: Engine) -> str | None:
    """What lets the first user in, or None once there is one. It replaces any earlier key."""
    if list_users(engine):
        return None
    key = random_secrets.token_urlsafe(24)
    with engine.begin() as connection:
        connection.execute(upsert(connection, secrets, {"name": _SET_UP}, {"value": _digest(key)}))
    return key


def is_set_up_key(engine: Engine, key: str) -> bool:
    with engine.connect() as connection:
        return bool(
            connection.scalar(select(secrets.c.value).where(secrets.c.name == _SET_UP)) == _digest(key)
        )


def check_password(engine: Engine, name: str, password: str, client: str, *, known_browser: bool) -> bool:
    """A browser that has signed in as this user before has a limit of its own, so nobody can lock it out."""
    name = name.strip().casefold()
    whose = f"{client} known as {_digest(name)}" if known_browser else client
    limits = {Bucket(f"sign-in {whose}", 60, 2 * _TRIES_A_CLIENT): _TRIES_A_CLIENT}
    if not known_browser:
        limits[Bucket(f"sign-in as {_digest(name)}", 60, 2 * _TRIES_A_USER)] = _TRIES_A_USER
    with engine.begin() as connection:
        tries = add_units(connection, dict.fromkeys(limits, 1))
        if any(used > allowed for used, allowed in zip(tries.values(), limits.values(), strict=True)):
            raise ThrottledError("Too many attempts. Wait a minute, then try again.")
        stored = connection.scalar(select(users.c.password_hash).where(users.c.name == name))
    if stored is None:
        _HASHER.hash(password)  # As slow as for a real user, so that timing names nobody.
        return False
    try:
        _HASHER.verify(stored, password)
    except VerificationError:
        return False
    with engine.begin() as connection:
        add_units(connection, dict.fromkeys(limits, -1))
    return True


def begin_sign_in(engine: Engine, name: str) -> str:
    key, now = random_secrets.token_urlsafe(32), time.time()
    with engine.begin() as connection:
        connection.execute(sign_ins.delete().where(sign_ins.c.expires_at < now))
        connection.execute(
            sign_ins.insert().values(key_digest=_digest(key), user=name, expires_at=now + SIGN_IN_SECONDS)
        )
    return key


def signed_in_user(engine: Engine, key: str) -> str | None:
    live = (sign_ins.c.key_digest == _digest(key)) & (sign_ins.c.expires_at > time.time())
    with engine.connect() as connection:
        user: str | None = connection.scalar(select(sign_ins.c.user).where(live))
    return user


def end_sign_in(engine: Engine, key: str) -> None:
    with engine.begin() as connection:
        connection.execute(sign_ins.delete().where(sign_ins.c.key_digest == _digest(key)))


def _listed(connection: Connection, name: str) -> str:
    if not connection.scalar(select(users.c.name).where(users.c.name == checked_name(name))):
        raise CaptchaError(f"There is no user {name!r}. `user list` shows those there are.")
    return checked_name(name)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


COMMAND_LINE = "command line"
"""No user can have this name."""

_LONGEST_CHANGE = 500


def log_change(engine: Engine, author: str, text: str) -> None:
    with engine.begin() as connection:
        connection.execute(
            changes.insert().values(made_at=time.time(), author=author, text=text[:_LONGEST_CHANGE])
        )
