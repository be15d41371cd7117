"""Which pictures make each trial, and what each participant sees in what order. The seed fixes it all."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct

from captcha_server.balance import GRID_SIZE, Direction, askable
from captcha_server.challenges.grids import Sampler
from captcha_server.errors import SettingError
from captcha_server.pool.planning import Planner
from captcha_server.pool.serving import ServedSource
from captcha_server.studies.design import Design

SOLVER_SOURCES = 48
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
    """Plan from each usable source's category and decoy. No source is in two items."""
    rng, items = random.Random(design.seed), list[Item]()
    if design.task == "naming":
        items = _naming_items(design, ways, names, rng)
    else:
        # A small corpus packs into grids better on some draws than on others.
        for _ in range(_TRIES if design.sources_needed <= len(ways) else 1):
            items = max(items, list(islice(_grid_items(ways, names, rng), design.length)), key=len)
            if len(items) == design.length:
                break
    if len(items) < design.length:
        raise SettingError(
            "trials",
            f"The design needs {design.sources_needed:,} sources, for {design.length} trials a participant. "
            f"There are {len(ways):,} with decoys among {design.supply.title}, which make {len(items)} such "
            "trials.",
        )
    rng.shuffle(items)
    main = {key for item in items[design.practice + design.checks :] for key in item.sources}
    spare, wanted = {key: way for key, way in ways.items() if key not in main}, min(SOLVER_SOURCES, len(main))
    # Main sources that are spread over many categories take more to complete than fresh questions do.
    options = [_extras(Counter(ways[key] for key in start), spare, wanted) for start in (main, ())]
    return Plan(items, min(options, key=lambda option: (option.shortfall, len(option.keys))).keys)


class _Extras(NamedTuple):
    keys: list[int]
    shortfall: int


def _extras(stocked: Counter[Direction], spare: Mapping[int, Direction], wanted: int) -> _Extras:
    """Choose spare sources until, with the stocked ones, so many make whole questions for solvers."""
    keys, chosen = _by_direction(spare), []
    planner = Planner(stocked, Counter(spare.values()))
    for way in chain(planner.open_questions(wanted), planner.deepen(math.inf)):
        if askable(stocked).total() >= wanted:
            break
        stocked[way] += 1
        chosen.append(keys[way].pop())
    return _Extras(chosen, max(0, wanted - askable(stocked).total()))


def trial_order(design: Design, slot: int) -> list[Trial]:
    """The trials of whoever holds this slot."""
    count, first = len(design.names), design.practice + design.checks
    labels = random.Random(design.seed).sample(range(count), count)
    square = balanced_latin_square(count)
    if design.assignment == "between":
        blocks = [(labels[slot % count], 0)]
    else:
        # Lists turn once a participant and once more a square, so that they are confounded with nothing.
        turn = slot + slot // len(square)
        blocks = [(labels[symbol], (symbol + turn) % count) for symbol in square[slot % len(square)]]
    rng, trials = random.Random(f"{design.seed} {slot}"), list[Trial]()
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


def _naming_items(
    design: Design, ways: Mapping[int, Direction], names: Mapping[int, str], rng: random.Random
) -> list[Item]:
    categories = sorted({category for way in ways.values() for category in way})
    if ways and len(categories) < design.choices:
        raise SettingError(
            "choices",
            f"Each trial offers {design.choices} names, but there are only {len(categories)} categories "
            f"among {design.supply.title}. Add categories, or offer fewer choices.",
        )
    chosen = _spread_over_categories(ways, rng)[: design.length]
    # A name that is never right would give itself away, so such names only make up the number.
    shown, items = {category for key in chosen for category in ways[key]}, []
    for key in chosen:
        others = [
            category for category in rng.sample(categories, len(categories)) if category not in ways[key]
        ]
        others.sort(key=lambda category: category not in shown)
        choices = [*ways[key], *others[: design.choices - 2]]
        rng.shuffle(choices)
        items.append(Item([key], [names[category] for category in choices], [choices.index(ways[key][0])]))
    return items


def _spread_over_categories(ways: Mapping[int, Direction], rng: random.Random) -> list[int]:
    """Order the sources so that the first few hold as many categories as they can.

    They come in opposite pairs, so that a name is as often the truth as the decoy.
    """
    keys = _by_direction(dict(rng.sample(list(ways.items()), len(ways))))
    paired, unpaired, uses = list[tuple[int, list[int]]](), list[int](), Counter[int]()
    pairs = [zip_longest(keys[a, b], keys.get((b, a), [])) for a, b in keys if a < b or (b, a) not in keys]
    for pair in filter(None, chain.from_iterable(zip_longest(*pairs))):
        if None in pair:
            unpaired += [key for key in pair if key is not None]
        else:
            paired.append((max(uses[category] for category in ways[pair[0]]), list(pair)))
            uses.update(ways[pair[0]])
    return [key for _, pair in sorted(paired, key=lambda ranked: ranked[0]) for key in pair] + unpaired


def _grid_items(
    ways: Mapping[int, Direction], names: Mapping[int, str], rng: random.Random
) -> Iterator[Item]:
    """Draw grids as for visitors, from the sources that could serve, and skip any that repeats a source."""
    keys = _by_direction(ways)
    unused = {
        key: ServedSource(key, *way, [key])
        for way, count in askable({way: len(own) for way, own in keys.items()}).items()
        for key in keys[way][:count]
    }
    untranslated = {category: (name, dict[str, str]()) for category, name in names.items()}
    while sampler := Sampler(_filling_grids(list(unused.values())), untranslated):
        repeats = 0
        while repeats < _TRIES:
            grid = sampler.draw(rng)
            if not all(key in unused for key in grid.source_ids):
                repeats += 1
                continue
            repeats = 0
            for key in grid.source_ids:
                del unused[key]
            yield Item(grid.source_ids, [grid.category], grid.answer)


def _filling_grids(served: list[ServedSource]) -> list[ServedSource]:
    """Leave out the sources of each category that has too few left to be asked for."""
    while True:
        depth = Counter(category for source in served for category in (source.category, source.decoy))
        kept = [source for source in served if depth[source.category] >= GRID_SIZE]
        if len(kept) == len(served):
            return kept
        served = kept


def _by_direction(ways: Mapping[int, Direction]) -> dict[Direction, list[int]]:
    keys = defaultdict(list)
    for key, way in ways.items():
        keys[way].append(key)
    return keys
