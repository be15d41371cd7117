"""The searches over C&W's iterations that Aksoy and Temizel's text allows.

Section 4 raises the number of iterations "as long as the attack is successful". Algorithm 1 lowers it, and
also stops when L2 no longer falls. Neither says which iterate is the attack's result, whether success is
judged before or after shaping, or whether the baseline gets a search of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from captcha_server.reproduction.results import Results

L2, COLOUR, FOOLED = range(3)
"""The columns of a picture's measurements."""

type Search = Callable[[np.ndarray, np.ndarray], int | None]
"""From the L2 and the success after each number of iterations, to the index of the one chosen."""


def _walk(sizes: np.ndarray, fooled: np.ndarray, *, step: int, must_fall: bool) -> int | None:
    """Go on from the first success in one direction, and return the least noise before the walk stops."""
    chosen = None
    for index in range(len(sizes))[::step]:
        if fooled[index] and (chosen is None or sizes[index] < sizes[chosen]):
            chosen = index
        elif chosen is not None and (must_fall or not fooled[index]):
            break
    return chosen


def _least(sizes: np.ndarray, fooled: np.ndarray) -> int | None:
    return int(np.where(fooled, sizes, np.inf).argmin()) if fooled.any() else None


SEARCHES: dict[str, Search] = {
    "up while it fools": partial(_walk, step=1, must_fall=False),
    "up while L2 falls": partial(_walk, step=1, must_fall=True),
    "down while L2 falls": partial(_walk, step=-1, must_fall=True),
    "every count": _least,
}


@dataclass(frozen=True)
class Reading:
    iterate: str
    """`best` or `last`, as in `cw_iterates.iterates`."""
    search: str
    baseline: str
    """The unshaped noise that the same search finds, the first that fools, or the one that was shaped."""
    judged: str = "after shaping"

    def __str__(self) -> str:
        return f"{self.iterate} iterate, {self.search}, baseline {self.baseline}, judged {self.judged}"

    def outcomes(self, results: Results, row: str) -> tuple[np.ndarray, np.ndarray]:
        """Each picture's measurements for the baseline and for a row. They are NaN where a search fails."""
        plain, shaped = (results[f"{self.iterate}/{name}"].numpy() for name in ("baseline", row))
        judged, search = shaped if self.judged == "after shaping" else plain, SEARCHES[self.search]
        chosen = [
            search(own[:, L2], verdict[:, FOOLED] > 0) for own, verdict in zip(shaped, judged, strict=True)
        ]
        baselines: dict[str, list[int | None]] = {
            "searched": [search(own[:, L2], own[:, FOOLED] > 0) for own in plain],
            "first success": [next(map(int, np.flatnonzero(own[:, FOOLED])), None) for own in plain],
            "same iterate": chosen,
        }
        return _picked(plain, baselines[self.baseline]), _picked(shaped, chosen)


def _picked(tables: np.ndarray, indices: list[int | None]) -> np.ndarray:
    return np.array(
        [
            np.full(3, np.nan) if index is None else table[index]
            for table, index in zip(tables, indices, strict=True)
        ]
    )


READINGS = [
    *(
        Reading(*parts)
        for parts in product(("best", "last"), SEARCHES, ("searched", "first success", "same iterate"))
    ),
    *(Reading(iterate, "every count", "searched", "before shaping") for iterate in ("best", "last")),
]
