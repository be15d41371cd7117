"""How many participants it takes to find a given difference between a condition and the control."""

import math
from bisect import bisect_left
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
lazy from scipy.special import nctdtr, stdtrit

from captcha_server.errors import SettingError

POWER = 0.8
MOST = 100_000
_FEWEST = 3  # Results have no interval with fewer.


class Assumptions(Struct, frozen=True, kw_only=True):
    """The defaults are guesses. Replace them with a pilot's figures."""

    points_lower: Annotated[float, Meta(ge=0.1, le=99, description="The fall in accuracy to find")] = 10
    seconds_slower: Annotated[float, Meta(ge=0.001, le=600, description="The rise in time to find")] = 1
    trials: Annotated[int, Meta(ge=1, le=200, description="Trials in each condition")] = 6
    assignment: Annotated[
        Literal["within", "between"], Meta(description="Each participant sees every condition, or only one")
    ] = "within"
    clean_accuracy: Annotated[float, Meta(ge=1, le=100, description="Right answers without noise, in %")] = 90
    clean_seconds: Annotated[float, Meta(ge=0.1, le=600, description="The median time without noise")] = 8
    accuracy_spread: Annotated[
        float, Meta(ge=0, le=50, description="The standard deviation of accuracy between people, in points")
    ] = 5
    pace_spread: Annotated[
        float, Meta(ge=0, le=1, description="The standard deviation of log time between people")
    ] = 0.3
    trial_spread: Annotated[
        float,
        Meta(ge=0.01, le=1, description="The standard deviation of log time between one person's trials"),
    ] = 0.3


class Needed(NamedTuple):
    """Participants in all if each sees every condition, and else in each condition. None is over MOST."""

    for_accuracy: int | None
    for_time: int | None


def participants_needed(assumed: Assumptions) -> Needed:
    """Find the fewest with whom the 95% interval of each difference leaves out zero four times in five."""
    if assumed.points_lower >= assumed.clean_accuracy:
        raise SettingError("points_lower", "This must be less than the accuracy without noise.")
    paired = assumed.assignment == "within"
    shares = (assumed.clean_accuracy / 100, (assumed.clean_accuracy - assumed.points_lower) / 100)
    return Needed(
        _fewest(assumed.points_lower / 100, _accuracy_variance(assumed, shares, paired), paired),
        _fewest(assumed.seconds_slower, _time_variance(assumed, shares, paired), paired),
    )


def _accuracy_variance(assumed: Assumptions, shares: tuple[float, float], paired: bool) -> float:
    """The variance of a difference between two accuracies. Within one person, their skill cancels."""
    skill = (assumed.accuracy_spread / 100) ** 2
    luck = sum(max(0, share * (1 - share) - skill) for share in shares) / assumed.trials
    return luck if paired else luck + 2 * skill


def _time_variance(assumed: Assumptions, shares: tuple[float, float], paired: bool) -> float:
    """The variance of a difference between two median times, where times are log-normal around each pace."""
    pace = assumed.pace_spread**2
    luck = 0.0
    for share in shares:
        right = max(1, share * assumed.trials)
        # This is the variance of a median of an odd number of values. An even number gives a little less.
        luck += math.expm1(assumed.trial_spread**2 * (math.pi / 2) / (right + math.pi / 2 - 1)) * math.exp(
            pace
        )
    return assumed.clean_seconds**2 * (luck if paired else luck + 2 * math.expm1(pace))


def _fewest(difference: float, variance: float, paired: bool) -> int | None:
    """By the power of a two-sided t test, which the results' intervals follow closely."""

    def is_enough(count: int) -> bool:
        freedom, shift = (
            (count - 1) * (1 if paired else 2),
            difference * math.sqrt(count / max(variance, 1e-12)),
        )
        # Far beyond the critical value, the distribution function underflows to NaN.
        return not nctdtr(freedom, shift, stdtrit(freedom, 0.975)) > 1 - POWER

    count = bisect_left(range(MOST + 1), True, lo=_FEWEST, key=is_enough)
    return count if count <= MOST else None
