"""Every form is safe to send twice: the second copy changes nothing and gets the first one's reply.

After a double click the browser shows only the second reply, so that one must hold a new site's secret too.
Replies are therefore stored, encrypted under a key that follows from the sent form and is kept nowhere.
"""

import base64
import hashlib
import re
import secrets
import time
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from cryptography.fernet import Fernet
from flask import Response, g, request, session
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import Conflict

from captcha_server.db.schema import spent
from captcha_server.db.upserts import dialect_insert
from captcha_server.operations.accounts import SIGN_IN_SECONDS
from captcha_server.web.install import install

_SECONDS_TO_WAIT, _SECONDS_BETWEEN_LOOKS = 30, 0.05


class _Sending(NamedTuple):
    row: dict[str, Any]
    """Its key in the table of things that can be used once."""
    cipher: Fernet


class _Reply(NamedTuple):
    body: bytes
    status: int
    headers: list[tuple[str, str]]
    session: dict[str, Any]


def new_form_id() -> str:
    """When the form expires, a dot, and random text. No form outlasts the sign-in that it was shown to."""
    return f"{time.time() + SIGN_IN_SECONDS:.0f}.{secrets.token_urlsafe(16)}"


def earlier_reply() -> Response | None:
    """The reply to an earlier copy of this form, waiting for it if need be. None if this is the first."""
    if not (form_id := re.fullmatch(r"([0-9]{1,11})\.\S+", request.form.get("form_id", ""))):
        return None
    sending, deadline = _sending(int(form_id[1])), time.monotonic() + _SECONDS_TO_WAIT
    claim = dialect_insert(install.engine.name, spent).values(sending.row).on_conflict_do_nothing()
    while time.monotonic() < deadline:
        with install.engine.begin() as connection:
            if connection.scalar(claim.returning(spent.c.nonce)):
                g.sending = sending
                return None
            stored = connection.scalar(select(spent.c.reply).filter_by(**sending.row))
        if stored:
            reply = msgspec.msgpack.decode(sending.cipher.decrypt(stored), type=_Reply)
            session.update(reply.session)
            return Response(reply.body, reply.status, reply.headers)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    raise Conflict(
        "This form was sent before, and that has not finished. Check the log before you try again."
    )


def remember_reply(response: Response) -> Response:
    """A refused form is forgotten, since it may be right by the time that it is sent again."""
    if sending := g.pop("sending", None):
        change: Any = spent.delete()
        if response.status_code < 400 and not response.is_streamed:
            reply = _Reply(response.get_data(), response.status_code, list(response.headers), dict(session))
            sealed = sending.cipher.encrypt(msgspec.msgpack.encode(reply, enc_hook=str))
            change = spent.update().values(reply=sealed.decode())
        # The operator still needs this reply if the database has just gone away.
        with suppress(OperationalError), install.engine.begin() as connection:
            connection.execute(change.filter_by(**sending.row))
    return response


def _sending(expires_at: int) -> _Sending:
    """A form that was edited and sent again is another sending, though it has the same id."""
    digest = hashlib.sha512(msgspec.msgpack.encode([request.path, sorted(request.form.lists())]))
    for _, file in request.files.items(multi=True):
        digest.update(hashlib.file_digest(file.stream, "sha256").digest())  # type: ignore[call-overload]
        file.stream.seek(0)
    name, key = digest.digest()[:32], digest.digest()[32:]
    return _Sending({"expires_at": expires_at, "nonce": name.hex()}, Fernet(base64.urlsafe_b64encode(key)))
