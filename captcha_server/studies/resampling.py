"""Intervals from resampling participants."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

_RESAMPLES = 1000
_FEWEST = 3

Values = NDArray[np.float64]
"""One for each participant, and NaN for one who has none."""
Statistic = Callable[..., Any]


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def estimate(statistic: Statistic, values: Values, baseline: Values | None = None) -> Estimate | None:
    """The statistic, less that of an independent baseline group, with a 95% interval from three people up."""
    groups = [group[~np.isnan(group)] for group in (values, baseline) if group is not None]
    if not (count := min(map(len, groups))):
        return None
    rng, signs = np.random.default_rng(0), (1, -1)
    value = float(sum(sign * statistic(group) for sign, group in zip(signs, groups, strict=False)))
    if count < _FEWEST:
        return Estimate(value)
    draws = [statistic(rng.choice(group, (_RESAMPLES, len(group))), axis=1) for group in groups]
    # Plain percentiles are too narrow for few participants. These are Hesterberg's expanded ones.
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(sum(map(len, groups)) - len(groups), 0.025))
    return Estimate(value, *np.quantile(draws[0] - sum(draws[1:]), [tail, 1 - tail]).tolist())
