"""Which pictures make each trial, and what each participant sees in what order. The seed fixes it all."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, islice
from typing import Literal, NamedTuple

from msgspec import Struct

from captcha_server.balance import GRID_SIZE, Direction
from captcha_server.errors import SettingError
from captcha_server.pool.planning import Planner
from captcha_server.studies.design import Design

CHOICES = 4
_TRIES = 20

TrialKind = Literal["practice", "check", "main"]


class Item(Struct, frozen=True):
    sources: list[int]
    words: list[str]
    """A grid's category, or the names to choose from."""
    answer: list[int]
    """Places among the sources, or among the names."""


class Plan(Struct, frozen=True):
    items: list[Item]
    """Practice first, then checks, then each list."""
    extras: list[int]
    """Sources that no participant sees, so that solvers have whole questions to play."""


class Trial(NamedTuple):
    kind: TrialKind
    item: int
    condition: int


def make_plan(design: Design, ways: Mapping[int, Direction], names: Mapping[int, str]) -> Plan:
    """From each usable source's category and decoy. No source is in two items."""
    rng = random.Random(design.seed)
    if design.task == "grid":
        items = max((_grids(design.length, ways, names, rng) for _ in range(_TRIES)), key=len)
    else:
        items = _single_pictures(design.length, ways, names, rng)
    if len(items) < design.length:
        raise SettingError(
            "trials",
            f"The design needs {design.sources_needed:,} sources, for {design.length} trials a participant. "
            f"The {design.corpus} corpus has {len(ways):,} with decoys, which make {len(items)} such trials.",
        )
    rng.shuffle(items)
    main = {key for item in items[design.practice + design.checks :] for key in item.sources}
    spare = _by_direction({key: way for key, way in ways.items() if key not in main})
    planner = Planner(
        Counter(ways[key] for key in main), Counter({way: len(keys) for way, keys in spare.items()})
    )
    return Plan(items, [spare[way].pop() for way in planner.open_questions(budget=0)])


def sitting(design: Design, place: int) -> list[Trial]:
    """The trials of whoever holds this place."""
    count, first = len(design.names), design.practice + design.checks
    labels = random.Random(design.seed).sample(range(count), count)
    square = balanced_latin_square(count)
    if design.assignment == "between":
        blocks = [(labels[place % count], 0)]
    else:
        # Lists turn once a participant and once more a square, so that they are confounded with nothing.
        turn = place + place // len(square)
        blocks = [(labels[symbol], (symbol + turn) % count) for symbol in square[place % len(square)]]
    rng, trials = random.Random(f"{design.seed} {place}"), list[Trial]()
    for condition, which in blocks:
        start = first + which * design.trials
        trials += [
            Trial("main", item, condition)
            for item in rng.sample(range(start, start + design.trials), design.trials)
        ]
    main = len(trials)
    for check in reversed(range(design.checks)):
        trials.insert((check + 1) * main // (design.checks + 1), Trial("check", design.practice + check, 0))
    return [Trial("practice", item, 0) for item in range(design.practice)] + trials


def balanced_latin_square(size: int) -> list[list[int]]:
    """Williams's: each symbol is in each position, and follows each other, equally often."""
    first = [(step + 1) // 2 if step % 2 else -step // 2 for step in range(size)]
    rows = [[(symbol + row) % size for symbol in first] for row in range(size)]
    return rows + [row[::-1] for row in rows] if size % 2 else rows


def _single_pictures(
    count: int, ways: Mapping[int, Direction], names: Mapping[int, str], rng: random.Random
) -> list[Item]:
    spare = _by_direction(dict(rng.sample(list(ways.items()), len(ways))))
    planner = Planner(Counter(), Counter({way: len(keys) for way, keys in spare.items()}))
    paired = [
        spare[way].pop()
        for way in islice(chain(planner.open_questions(count), planner.deepen(math.inf)), count)
    ]
    chosen = [*paired, *chain.from_iterable(spare.values())][:count]
    # Wrong choices come from the categories that are shown, or their absence would give them away.
    shown, items = sorted({category for key in chosen for category in ways[key]}), []
    for key in chosen:
        others = [category for category in shown if category not in ways[key]]
        choices = [*ways[key], *rng.sample(others, min(len(others), CHOICES - 2))]
        rng.shuffle(choices)
        items.append(Item([key], [names[category] for category in choices], [choices.index(ways[key][0])]))
    return items


def _grids(
    count: int, ways: Mapping[int, Direction], names: Mapping[int, str], rng: random.Random
) -> list[Item]:
    pools, items = defaultdict[int, dict[int, None]](dict), list[Item]()
    for key, way in ways.items():
        for question in way:
            pools[question][key] = None
    while len(items) < count:
        can_ask = [
            q for q, pool in pools.items() if len(pool) >= GRID_SIZE and any(ways[k][0] == q for k in pool)
        ]
        if not can_ask:
            break
        question = max(can_ask, key=lambda q: (len(pools[q]), rng.random()))
        drawn = rng.sample(list(pools[question]), GRID_SIZE)
        if answer := [place for place, key in enumerate(drawn) if ways[key][0] == question]:
            items.append(Item(drawn, [names[question]], answer))
            for key in drawn:
                for asked in ways[key]:
                    del pools[asked][key]
    return items


def _by_direction(ways: Mapping[int, Direction]) -> dict[Direction, list[int]]:
    keys = defaultdict(list)
    for key, way in ways.items():
        keys[way].append(key)
    return keys
