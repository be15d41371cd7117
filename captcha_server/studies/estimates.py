"""Estimates with 95% intervals, from resampling participants."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr, stdtrit

_RESAMPLES = 1000
_FEWEST = 3

Values = NDArray[np.float64]
"""One for each participant, and NaN for one who has none."""
Statistic = Callable[..., Any]


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def text(self, form: str, scale: float = 1) -> str:
        """Write the value and its interval, each in a %-format."""
        if self.low is None or self.high is None:
            return form % (scale * self.value)
        return f"{form} ({form} to {form})" % (scale * self.value, scale * self.low, scale * self.high)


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


def estimate_share(shares: Values, trials: int) -> Estimate | None:
    """The mean of participants' shares of right answers, over so many trials in all.

    Resampling people who were all right would claim certainty, so the interval is never narrower than
    Jeffreys's for independent trials.
    """
    found = estimate(np.mean, shares)
    if not found or found.low is None or found.high is None:
        return found
    right = found.value * trials
    low, high = betaincinv(right + 0.5, trials - right + 0.5, [0.025, 0.975]).tolist()
    return Estimate(found.value, min(low, found.low), max(high, found.high))
