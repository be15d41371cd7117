"""Estimates with 95% intervals, and the CSV files that hold them."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def resamples(count: int) -> np.ndarray:
    """Rows of picture indices: the sample itself, then bootstrap draws. One count gives one set of draws."""
    return np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(RESAMPLES, count))])


def over_resamples(values: np.ndarray) -> Estimate:
    return Estimate(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())


def mean(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, float)
    return over_resamples(sample[resamples(len(sample))].mean(1)) if len(sample) else UNKNOWN


def percentage(outcomes: ArrayLike) -> Estimate:
    """With Wilson's interval."""
    sample = np.asarray(outcomes, bool)
    if not len(sample):
        return UNKNOWN
    low, high = binomtest(int(sample.sum()), len(sample)).proportion_ci(method="wilson")
    return Estimate(100 * float(sample.mean()), 100 * low, 100 * high)


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """A figure that the paper does not give, or that no picture supports, is left blank."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if np.isnan(value) else round(value, 4)
    return value
