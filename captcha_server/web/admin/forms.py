"""Reading a sent form, and refusing it with what was typed kept."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

import msgspec
from flask import abort, g, request
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection, Row, Select, func, select

from captcha_server.errors import CaptchaError, SettingError

View = Callable[..., ResponseReturnValue]

_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?", re.IGNORECASE)


class StaleFormError(CaptchaError):
    """What a form edits was changed after the form was shown."""

    def __init__(self, changed: dict[str, str], untouched: set[str]) -> None:
        super().__init__(
            "This was changed elsewhere after you opened the page, so nothing was saved. "
            "The page is now up to date and keeps what you typed. Check it, then try again."
        )
        self.changed = changed
        """The stored text of each field that was changed elsewhere."""
        self.untouched = untouched
        """Those of them that the operator left alone. They show the newer value."""


def refused_on(page: Callable[..., str]) -> Callable[[View], View]:
    """On a CaptchaError, show this page again. Templates read `g.refusal` and the posted values."""

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(**arguments: Any) -> ResponseReturnValue:
            try:
                return view(**arguments)
            except CaptchaError as error:
                g.refusal = error
                return page(**arguments), 422

        return guarded

    return decorate


@contextmanager
def field(name: str) -> Iterator[str]:
    """The field's text. A CaptchaError in the block is shown beside it."""
    try:
        yield request.form.get(name, "")
    except SettingError:
        raise
    except CaptchaError as error:
        raise SettingError(name, str(error)) from error


def posted_settings(schemas: Mapping[str, Mapping[str, Any]]) -> dict[str, object]:
    """The values of the fields that `setting` in parts.html makes, for their schema to check."""
    values: dict[str, object] = {}
    for name, schema in schemas.items():
        text = request.form.get(name, "").replace("\r\n", "\n").strip()
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        kind = schema.get("type", "")
        if kind in ("number", "integer"):
            number = posted_number(name, whole=kind == "integer")
            values[name] = text if number is None else number
        else:
            values[name] = {"boolean": bool(text), "array": lines}.get(kind, text)
    return values


def posted_number(name: str, *, whole: bool = False) -> float | None:
    """A number as people type it, such as .5, 0,5, +2 or 10 000. None if the text is no number."""
    text = unicodedata.normalize("NFKC", request.form.get(name, "")).strip().replace("\N{MINUS SIGN}", "-")
    # Countries differ on whether 1,500 and 1.500 are small or large. The field's kind settles only one each.
    if re.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}{r'\.' if whole else ','}[0-9]{{3}}", text):
        large, small = re.sub("[.,]", "", text), float(text.replace(",", "."))
        raise SettingError(name, f"{text} could mean {large} or {small:g}. Type one of those.")
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2}([, '_][0-9]{3})+(\.[0-9]*)?", text):
        text = re.sub("[, '_]", "", text)
    if not _DECIMAL.fullmatch(text := text.replace(",", ".")):
        return None
    return int(number) if (number := float(text)).is_integer() and whole else number


def whole_number(name: str, low: int, high: int) -> int:
    number = posted_number(name, whole=True)
    if not isinstance(number, int) or not low <= number <= high:
        raise SettingError(name, f"Give a whole number from {low:,} to {high:,}.")
    return number


def shown_digests(stored: Mapping[str, object]) -> str:
    """What `shown` in parts.html puts in a form: a digest of each stored value that the form edits."""
    # A form that was refused for another reason is still as old as it was.
    earlier = {} if isinstance(g.get("refusal"), StaleFormError | None) else _sent_digests()
    digests = {name: earlier.get(name) or _digest(value) for name, value in stored.items()}
    return msgspec.json.encode(digests).decode()


def refuse_if_changed(stored: Mapping[str, object]) -> None:
    """Refuse a form from a stale tab. The values are by field name, as its template gave them to `shown`."""
    sent = _sent_digests()
    changed = {
        name: _as_text(now) for name, now in stored.items() if sent.get(name) not in (None, _digest(now))
    }
    if changed:
        raise StaleFormError(changed, {n for n in changed if sent[n] == _digest(request.form.getlist(n))})


def _sent_digests() -> dict[str, str]:
    try:
        return msgspec.json.decode(request.form.get("shown", "{}"), type=dict[str, str])
    except msgspec.DecodeError:
        abort(400, "This form is damaged. Go back, reload the page and try again.")


def _digest(value: object) -> str:
    return hashlib.sha256(_as_text(value).encode()).hexdigest()[:16]


def _as_text(value: object) -> str:
    """A stored value as a browser sends it from a field that nobody touched."""
    match value:
        case None | bool():
            return "on" if value else ""
        case float():
            return f"{value:.12g}"
        case list() | tuple():
            return "\n".join(map(_as_text, value))
        case set() | frozenset():
            return _as_text(sorted(value))
    return str(value).replace("\r\n", "\n").strip()


def row_id(text: str) -> int:
    """For the `type` of a request's value. A database refuses larger numbers."""
    if not 0 <= int(text) < 10**9:
        raise ValueError(text)
    return int(text)


class Page(NamedTuple):
    rows: list[Row[*tuple[Any, ...]]]
    number: int
    last: int
    total: int


def paged(connection: Connection, query: Select[*tuple[Any, ...]], size: int) -> Page:
    total = connection.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()
    last = max(1, -(-total // size))
    number = min(max(1, request.args.get("page", 1, int)), last)
    return Page(list(connection.execute(query.limit(size).offset((number - 1) * size))), number, last, total)
