"""The rule that keeps a grid's answer out of its statistics.

Sources serve in pairs: a dog whose decoy is elephant, with an elephant whose decoy is dog. Both appear
under the same two questions equally often, so counting appearances cannot tell them apart, and every
question holds as many true sources as decoy ones.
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
    """How many pairs each question has."""
    depth: Counter[int] = Counter()
    for (category, _), count in pairs.items():
        depth[category] += count
    return depth


def askable(sources: Mapping[Direction, int]) -> Counter[Direction]:
    """How many sources of each direction can serve: those whose two questions both fill a grid."""
    pairs = paired(sources)
    while shallow := {category for category, depth in depths(pairs).items() if depth < MIN_PAIRS}:
        pairs = Counter({direction: n for direction, n in pairs.items() if shallow.isdisjoint(direction)})
    return pairs
