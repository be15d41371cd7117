"""The rule that keeps a grid's answer out of its statistics.

A corpus's sources serve in pairs: a dog whose decoy is elephant, with an elephant whose decoy is dog.
Both appear under the same two questions equally often, so counting appearances cannot tell them apart, and
every question holds as many true sources as decoy ones.

Scenes need no pairs, since a fair coin decides each one's order. With pairs, the label that a pass reveals
would also give away its partner's.
"""

from collections import Counter
from collections.abc import Mapping

GRID_SIZE = 9
MIN_PAIRS = 6

Direction = tuple[int, int]
"""A source's category and its decoy."""


def paired(sources: Mapping[Direction, int]) -> Counter[Direction]:
    """How many sources of each direction have a partner in the opposite one."""
    return +Counter({(a, b): min(count, sources.get((b, a), 0)) for (a, b), count in sources.items()})


def depths(pairs: Mapping[Direction, int]) -> Counter[int]:
    """How many true sources each question has."""
    depth: Counter[int] = Counter()
    for (category, _), count in pairs.items():
        depth[category] += count
    return depth


def askable(sources: Mapping[Direction, int], in_pairs: bool = True) -> Counter[Direction]:
    """How many sources of each direction can serve: those whose two questions both fill a grid."""
    serving = paired(sources) if in_pairs else +Counter(sources)
    while closed := _closed_questions(serving):
        serving = Counter({direction: n for direction, n in serving.items() if closed.isdisjoint(direction)})
    return serving


def _closed_questions(sources: Mapping[Direction, int]) -> set[int]:
    true, decoys = depths(sources), depths({(b, a): count for (a, b), count in sources.items()})
    return {
        question
        for question, pool in (true + decoys).items()
        if pool < 2 * MIN_PAIRS or not (true[question] and decoys[question])
    }
