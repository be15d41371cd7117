"""A study's results. Each participant counts once: by their accuracy, and their median time when right."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import StatisticsError, correlation, fmean, median
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from captcha_server.challenges.grids import wrong_places
from captcha_server.db.study_tables import responses
from captcha_server.studies.records import Study
from captcha_server.studies.resampling import Estimate, Values, estimate
from captcha_server.studies.trials import described_stimuli, exclusion, trials_of

_HARDEST, _BINS = 12, 20


class Kept(NamedTuple):
    participant_id: int
    condition: int
    item: int
    correct: bool
    time_ms: float
    rating: int | None


class ConditionResult(NamedTuple):
    name: str
    participants: int
    trials: int
    accuracy: Estimate | None
    seconds: Estimate | None
    rating: Estimate | None
    accuracy_gain: Estimate | None
    seconds_gain: Estimate | None
    """Over the control: paired within participants, or between groups."""


class HardPicture(NamedTuple):
    source: int
    condition: int
    category: str
    misses: int
    showings: int


class Results(NamedTuple):
    conditions: list[ConditionResult]
    bins: list[float]
    answered_within: list[list[float]]
    """By condition, the share of right answers that came within each bin's seconds."""
    hardest: list[HardPicture]
    tracking: dict[str, Estimate | None]
    """By distance, participants' mean rank correlation between it and their ratings."""


def analyse(connection: Connection, study: Study) -> Results:
    kept = exclusion(study.design).is_(None)
    trials = [
        Kept(*row) for row in connection.execute(trials_of(study, *responses.c[Kept._fields]).where(kept))
    ]
    times = [
        np.array([t.time_ms / 1000 for t in trials if t.correct and t.condition == c])
        for c in range(len(study.design.names))
    ]
    longest = float(np.quantile(np.concatenate(times), 0.98)) if any(map(len, times)) else 0
    bins = np.linspace(0, longest, _BINS + 1).round(2).tolist() if longest else []
    described = dict(described_stimuli(connection, study))
    wrong = trials_of(study, *responses.c["item", "condition", "selected"]).where(kept, ~responses.c.correct)
    return Results(
        compare(trials, study.design.names, paired=study.design.assignment == "within"),
        bins,
        [[float((seconds <= limit).mean()) if len(seconds) else 0 for limit in bins] for seconds in times],
        _hardest(study, trials, connection.execute(wrong).all(), described),
        {
            name: _tracking(study, trials, described, name)
            for name in ("distance", "l2")
            if study.design.rating
        },
    )


def compare(trials: Sequence[Kept], names: Sequence[str], *, paired: bool) -> list[ConditionResult]:
    cells, people = defaultdict(list), dict[int, int]()
    for trial in trials:
        cells[trial.condition, people.setdefault(trial.participant_id, len(people))].append(trial)
    accuracy, seconds, rating = np.full((3, len(names), len(people)), np.nan)
    for cell, own in cells.items():
        accuracy[cell] = fmean(trial.correct for trial in own)
        seconds[cell] = median([trial.time_ms / 1000 for trial in own if trial.correct] or [np.nan])
        rating[cell] = fmean([trial.rating for trial in own if trial.rating] or [np.nan])
    counts = Counter(trial.condition for trial in trials)

    def gain(statistic: Any, values: Values, condition: int) -> Estimate | None:
        if not condition:
            return None
        own, control = values[condition], values[0]
        return estimate(statistic, own - control) if paired else estimate(statistic, own, control)

    return [
        ConditionResult(
            name,
            int((~np.isnan(accuracy[index])).sum()),
            counts[index],
            estimate(np.mean, accuracy[index]),
            estimate(np.median, seconds[index]),
            estimate(np.mean, rating[index]),
            gain(np.mean, accuracy, index),
            gain(np.mean, seconds, index),
        )
        for index, name in enumerate(names)
    ]


def _hardest(
    study: Study, trials: Sequence[Kept], wrong: Sequence[Any], described: dict[Any, Any]
) -> list[HardPicture]:
    items, misses = study.plan.items if study.plan else [], Counter[tuple[int, int, int]]()
    showings = Counter((trial.item, trial.condition) for trial in trials)
    for index, condition, selected in wrong:
        places = wrong_places(items[index].answer, selected) if study.design.task == "grid" else [0]
        misses.update((index, condition, items[index].sources[place]) for place in places)
    pictures = [
        HardPicture(
            source, condition, described[source, condition].category, count, showings[index, condition]
        )
        for (index, condition, source), count in misses.items()
    ]
    # One showing more keeps a picture that was seen once and missed from heading the list.
    return sorted(pictures, key=lambda picture: -picture.misses / (picture.showings + 1))[:_HARDEST]


def _tracking(study: Study, trials: Sequence[Kept], described: dict[Any, Any], name: str) -> Estimate | None:
    items, rated = study.plan.items if study.plan else [], defaultdict(list)
    for trial in trials:
        if trial.rating and trial.condition:  # Clean pictures would make any distance look good.
            distance = fmean(
                getattr(described[key, trial.condition], name) for key in items[trial.item].sources
            )
            rated[trial.participant_id].append((trial.rating, distance))
    return estimate(np.mean, np.array([_rank_correlation(pairs) for pairs in rated.values()]))


def _rank_correlation(pairs: Sequence[tuple[float, float]]) -> float:
    def ranks(values: Sequence[float]) -> list[float]:
        _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
        return [float(rank) for rank in (np.cumsum(sizes) - sizes / 2)[group]]

    try:
        return correlation(*map(ranks, zip(*pairs, strict=True)))
    except StatisticsError:  # Every rating was the same.
        return np.nan
