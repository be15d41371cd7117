"""A study's results. Each participant counts once: by their accuracy, and their median time when right."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import StatisticsError, correlation, fmean, median
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from captcha_server.challenges.grids import wrong_places
from captcha_server.db.study_tables import responses
from captcha_server.studies.estimates import Estimate, Values, estimate, estimate_share
from captcha_server.studies.records import Study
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
    decoy: str
    misses: int
    showings: int


class MissedObject(NamedTuple):
    """How often people misjudged a picture when a grid asked for this object, or a naming trial showed it."""

    name: str
    misses: int
    showings: int
    clean_misses: int
    clean_showings: int


class Results(NamedTuple):
    conditions: list[ConditionResult]
    bins: list[float]
    answered_within: list[list[float]]
    """By condition, the share of right answers that came within each bin's seconds."""
    hardest: list[HardPicture]
    missed: list[MissedObject]
    tracking: dict[str, Estimate | None]
    """By distance, participants' mean rank correlation between it and their ratings."""

    @property
    def conclusion(self) -> str:
        """Say in words how the first condition differs from the control."""
        noisy = self.conditions[1]
        accuracy = _effect("accuracy", noisy.accuracy_gain, "%+.0f", 100, "points")
        return f"{accuracy} {_effect('time', noisy.seconds_gain, '%+.1f', 1, 'seconds')}"


def _effect(measure: str, gain: Estimate | None, form: str, scale: float, unit: str) -> str:
    if not gain or gain.low is None or gain.high is None:
        return f"There are too few results to tell what the noise does to {measure}."
    if gain.low <= 0 <= gain.high:
        return f"It is not clear whether the noise changes {measure}: {gain.text(form, scale)} {unit}."
    return f"The noise {'raises' if gain.low > 0 else 'lowers'} {measure}: {gain.text(form, scale)} {unit}."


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
    misses, showings = (
        _misses(study, connection.execute(wrong).all()),
        Counter((t.item, t.condition) for t in trials),
    )
    return Results(
        compare(trials, study.design.names, paired=study.design.assignment == "within"),
        bins,
        [[float((seconds <= limit).mean()) if len(seconds) else 0 for limit in bins] for seconds in times],
        _hardest(misses, showings, described),
        _missed_objects(study, misses, showings),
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

    def gain(values: Values, condition: int) -> Estimate | None:
        if not condition:
            return None
        own, control = values[condition], values[0]
        return estimate(np.mean, own - control) if paired else estimate(np.mean, own, control)

    return [
        ConditionResult(
            name,
            int((~np.isnan(accuracy[index])).sum()),
            counts[index],
            estimate_share(accuracy[index], counts[index]),
            estimate(np.median, seconds[index]),
            estimate(np.mean, rating[index]),
            _without_certainty(gain(accuracy, index)),
            gain(seconds, index),
        )
        for index, name in enumerate(names)
    ]


def _without_certainty(gain: Estimate | None) -> Estimate | None:
    """If everyone differed by the same amount, resampling them says nothing of the error."""
    return Estimate(gain.value) if gain and gain.low == gain.high else gain


def _misses(study: Study, wrong: Sequence[Any]) -> Counter[tuple[int, int, int]]:
    """Count the pictures that were misjudged, by item, condition and source."""
    misses = Counter[tuple[int, int, int]]()
    for index, condition, selected in wrong:
        item = study.items[index]
        places = wrong_places(item.answer, selected) if study.design.task == "grid" else [0]
        misses.update((index, condition, item.sources[place]) for place in places)
    return misses


def _missed_objects(
    study: Study, misses: Counter[tuple[int, int, int]], showings: Counter[tuple[int, int]]
) -> list[MissedObject]:
    missed, shown = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
    names = [item.words[0 if study.design.task == "grid" else item.answer[0]] for item in study.items]
    for (index, condition), count in showings.items():
        shown[names[index], bool(condition)] += count * len(study.items[index].sources)
    for (index, condition, _), count in misses.items():
        missed[names[index], bool(condition)] += count
    objects = [
        MissedObject(name, missed[name, True], shown[name, True], missed[name, False], shown[name, False])
        for name in sorted({name for name, _ in missed})
    ]
    return sorted(objects, key=lambda one: -one.misses / (one.showings + 1))[:_HARDEST]


def _hardest(
    misses: Counter[tuple[int, int, int]], showings: Counter[tuple[int, int]], described: dict[Any, Any]
) -> list[HardPicture]:
    pictures = []
    for (index, condition, source), count in misses.items():
        row = described[source, condition]
        pictures.append(
            HardPicture(source, condition, row.category, row.decoy, count, showings[index, condition])
        )
    # One showing more keeps a picture that was seen once and missed from heading the list.
    return sorted(pictures, key=lambda picture: -picture.misses / (picture.showings + 1))[:_HARDEST]


def _tracking(study: Study, trials: Sequence[Kept], described: dict[Any, Any], name: str) -> Estimate | None:
    items, rated = study.items, defaultdict(list)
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
