"""What static/admin/charts.js draws. The same figures go in a table, for those who cannot see it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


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
