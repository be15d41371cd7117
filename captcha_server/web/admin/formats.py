"""How figures and times are written, and the charts that static/admin/charts.js draws."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from markupsafe import Markup

from captcha_server.audit.report import percent

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_NONE = "\N{EN DASH}"


def duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), _UNITS[-1])
    return counted(round(seconds / size), unit)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float | None, decimals: int = 0) -> str:
    return _NONE if value is None else "no limit" if math.isinf(value) else f"{value:,.{decimals}f}"


def with_code(text: str) -> Markup:
    """Escape a message, and set what it has between backticks as code."""
    parts = text.split("`")
    return Markup().join(
        Markup("<code>%s</code>") % part if at % 2 else part for at, part in enumerate(parts)
    )


FILTERS: dict[str, Callable[..., object]] = {
    "ago": lambda then: f"{duration(time.time() - then)} ago",
    "as_options": lambda values: [(value, value) for value in values],
    "counted": counted,
    "duration": duration,
    "figure": figure,
    "percent": lambda share: _NONE if share is None else percent(share),
    "seconds": lambda seconds: _NONE if seconds is None else f"{seconds:.1f} s",
    "utc": lambda then: f"{datetime.fromtimestamp(then, UTC):%Y-%m-%d %H:%M} UTC",
    "with_code": with_code,
}


class Series(NamedTuple):
    label: str
    values: Sequence[Any]
    """A number or None for each of the chart's labels. In a scatter, one [x, y]."""


def chart(
    kind: Literal["bar", "line", "scatter"],
    x: str,
    y: str,
    series: Sequence[Series],
    labels: Sequence[object] = (),
) -> dict[str, Any]:
    return {"kind": kind, "x": x, "y": y, "labels": list(labels), "series": [one._asdict() for one in series]}
