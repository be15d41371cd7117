"""Pairing sources that swap categories as decoys, so that their thumbnails give nothing away."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from lap import lapjv
from numpy.typing import NDArray

from captcha_server.balance import MIN_PAIRS, Direction, depths, paired

FREE = -1
Indices = NDArray[np.int64]
Matrix = NDArray[np.float64]
Marks = NDArray[np.bool_]

_PAIRS_AT_ONCE = 600  # The assignment takes cubic time, and choice beyond this gains little.


def match_decoys(
    category: Indices,
    settled: Indices,
    thumbnails: Matrix,
    look_alikes: Sequence[Direction] = (),
    doubtful: Marks | None = None,
) -> Indices:
    """A decoy for each source whose settled decoy is FREE, or FREE still where it finds no partner.

    Categories are numbered from 0. One with too few sources for a grid takes no part.
    The `doubtful` sources may never serve, so any that are left over stand in for them.
    """
    decoy = settled.copy()
    sizes = np.bincount(category)
    eligible = np.flatnonzero(sizes >= MIN_PAIRS)
    if len(eligible) < 2:
        return decoy
    likeness = _likeness(category, thumbnails)
    highest = max(int(category.max()), int(settled.max()), *itertools.chain(*look_alikes))
    fair = ~np.eye(highest + 1, dtype=np.bool)
    for direction in look_alikes:
        fair[direction] = False
    for pairing in (_partner_the_single, _found_first_questions, _pair_the_rest):
        pairing(category, decoy, likeness, eligible, fair)
    if doubtful is not None and doubtful.any():
        sure, decoy_of_sure = ~doubtful, decoy[~doubtful]
        _partner_the_single(category[sure], decoy_of_sure, likeness[sure], eligible, fair)
        decoy[sure] = decoy_of_sure
    return decoy


def _likeness(category: Indices, thumbnails: Matrix) -> Matrix:
    """How much each source resembles each category in colour and in layout, from -2 to 2."""
    likeness = np.zeros((len(category), category.max() + 1))
    for axis in (0, 1):  # Against the corpus's mean picture, then against its own mean level.
        centred = _unit(thumbnails - thumbnails.mean(axis, keepdims=True))
        sums = np.zeros((likeness.shape[1], centred.shape[1]))
        np.add.at(sums, category, centred)
        likeness += centred @ _unit(sums).T
    return likeness


def _unit(rows: Matrix) -> Matrix:
    unit: Matrix = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
    return unit


def _directions(category: Indices, decoy: Indices) -> Counter[Direction]:
    return Counter(zip(category[decoy != FREE].tolist(), decoy[decoy != FREE].tolist(), strict=True))


def _give(category: Indices, decoy: Indices, likeness: Matrix, direction: Direction, count: int) -> None:
    """Point the free sources of one category that most resemble another at it."""
    free = np.flatnonzero((category == direction[0]) & (decoy == FREE))
    decoy[free[np.argsort(-likeness[free, direction[1]])[:count]]] = direction[1]


def _partner_the_single(
    category: Indices, decoy: Indices, likeness: Matrix, eligible: Indices, fair: Marks
) -> None:
    """Sources that keep their decoy but lost their partner have first pick of the free ones."""
    directions = _directions(category, decoy)
    for (a, b), single in (directions - paired(directions)).items():
        if a in eligible and b in eligible and fair[a, b]:
            _give(category, decoy, likeness, (b, a), single)


def _found_first_questions(
    category: Indices, decoy: Indices, likeness: Matrix, eligible: Indices, fair: Marks
) -> None:
    """Give two categories enough pairs between them for a grid, so that twelve tiles start the service."""
    if any(pairs >= MIN_PAIRS and fair[way] for way, pairs in paired(_directions(category, decoy)).items()):
        return
    free = {int(c): likeness[(category == c) & (decoy == FREE)] for c in eligible}
    best = {
        c: np.sort(rows, axis=0)[-MIN_PAIRS:].sum(0) for c, rows in free.items() if len(rows) >= MIN_PAIRS
    }

    def candidates() -> Iterator[tuple[float, int, int]]:
        for a, b in itertools.combinations(best, 2):
            # A third and last category needs partners too, and only these two can supply them.
            if fair[a, b] and (len(eligible) != 3 or len(free[a]) + len(free[b]) >= 3 * MIN_PAIRS):
                yield best[a][b] + best[b][a], a, b

    if founders := max(candidates(), default=None):
        _, a, b = founders
        _give(category, decoy, likeness, (a, b), MIN_PAIRS)
        _give(category, decoy, likeness, (b, a), MIN_PAIRS)


def _pair_the_rest(
    category: Indices, decoy: Indices, likeness: Matrix, eligible: Indices, fair: Marks
) -> None:
    """Split each category into two halves, and match the halves for the most likeness."""
    free = np.flatnonzero((decoy == FREE) & np.isin(category, eligible))
    free = free[np.argsort(category[free], kind="stable")]
    # A pair is worth more than any likeness, and more still where a question is short without it.
    depth = depths(paired(_directions(category, decoy)))
    rank = np.arange(len(free)) - np.searchsorted(category[free], category[free])
    worth = np.zeros(len(category))
    worth[free] = np.where(rank + [depth[c] for c in category[free]] < MIN_PAIRS, 1e6, 1e2)
    rounds = -(-len(free) // (2 * _PAIRS_AT_ONCE))
    for start in range(rounds):
        left, right = free[0::2][start::rounds], free[1::2][start::rounds]
        gain = likeness[np.ix_(left, category[right])] + likeness[np.ix_(right, category[left])].T
        differ = fair[category[left, None], category[right]]
        rows, columns = best_assignment((gain + worth[left, None] + worth[right]) * differ)
        matched = differ[rows, columns]
        left, right = left[rows[matched]], right[columns[matched]]
        decoy[left], decoy[right] = category[right], category[left]


def best_assignment(gain: Matrix) -> tuple[Indices, Indices]:
    """Match rows with columns for the greatest total gain. SciPy's solver would take 0.3 s to load."""
    if not gain.size:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    # lapjv takes a cost of a million for infinite.
    _, columns, _ = lapjv((gain.max() - gain) / max(np.ptp(gain), 1), extend_cost=True)
    rows = np.flatnonzero(columns >= 0)
    return rows, columns[rows]
