"""An experiment's results: kept so that a run resumes, given 95% intervals, and written as CSV and charts."""

import csv
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from safetensors.torch import load_file, save_file
from scipy.stats import binomtest
from torch import Tensor

RESAMPLES = 2000

Results = dict[str, Tensor]


def journalled(folder: Path, inputs: object, compute: Callable[[], Results]) -> Results:
    """`inputs` must spell out, in its repr, everything that the results depend on."""
    path = folder / "journal" / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        results = {name: value.cpu().contiguous().clone() for name, value in compute().items()}
        save_file(results, partial := path.with_suffix(".partial"))
        partial.replace(path)
    return load_file(path)


def joined(parts: Sequence[Results]) -> Results:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: torch.cat([part[key] for part in parts if key in part]) for key in keys}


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


def bar_chart(
    path: Path,
    axis: str,
    groups: Sequence[str],
    series: Mapping[str, Sequence[Estimate | float | None]],
    *,
    log: bool = False,
) -> None:
    """A bar for each series in each group. Estimates show their intervals; a paper's bars are hatched."""
    figure = Figure(figsize=(max(6, 1.25 * len(groups)), 4.5), layout="constrained")
    axes, width = figure.subplots(), 0.85 / len(series)
    for index, (name, values) in enumerate(series.items()):
        value, low, high = np.array(
            [v if isinstance(v, Estimate) else (v, None, None) for v in values], float
        ).T
        places = np.arange(len(groups)) + (index - (len(series) - 1) / 2) * width
        errors = np.abs([value - low, high - value])
        axes.bar(places, value, width, label=name, hatch="//" if name.startswith("paper") else None, log=log)
        axes.errorbar(places, value, errors, fmt="none", ecolor="black", elinewidth=0.8)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_ylabel(axis)
    axes.yaxis.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=min(4, len(series)), frameon=False)
    figure.savefig(path, dpi=120)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if np.isnan(value) else round(value, 4)
    return value
