"""Refusing a value beside its field, with the rest of the form kept."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

from flask import g, request
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection, Row, Select, func, select

from captcha_server.errors import CaptchaError, SettingError

View = Callable[..., ResponseReturnValue]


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
        values[name] = {"boolean": bool(text), "array": lines}.get(schema.get("type", ""), text)
    return values


def whole_number(name: str, low: int, high: int) -> int:
    number = request.form.get(name, type=int)
    if number is None or not low <= number <= high:
        raise SettingError(name, f"Give a whole number from {low:,} to {high:,}.")
    return number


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
