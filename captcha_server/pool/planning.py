"""The order in which to make tiles, so that each one enters service as soon as it can."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from captcha_server.balance import MIN_PAIRS, Direction, askable, depths

_OPENINGS_TRIED = 24  # Trying every question would take cubic time in their number.


class Planner:
    """Plans tiles by direction, from the sources that have a tile and those that could have one."""

    def __init__(self, stocked: Counter[Direction], spare: Counter[Direction]) -> None:
        self._stocked = stocked.copy()
        self._capacity = askable(stocked + spare)
        self._partners: dict[int, list[int]] = defaultdict(list)
        for category, decoy in sorted(self._capacity):
            self._partners[category].append(decoy)
        self._survey()

    def open_questions(self, budget: float) -> Iterator[Direction]:
        """Tiles that open further questions, the cheapest first, while the budget can finish one.

        With no question open, the first is planned whatever the budget.
        """
        while opening := self._cheapest_opening():
            budget -= opening.total()
            if budget < 0 and self._serving:
                return
            yield from self._take(opening)

    def deepen(self, depth: float) -> Iterator[Direction]:
        """Pairs for the shallowest open question, until each has `depth` of them."""

        def rank(a: int, b: int) -> tuple[int, ...]:
            return self._price(a, b, self._serving[a, b]), self._depth[a], self._depth[b], a, b

        # A rank only ever grows, so a stale one need not be mended until it comes first.
        queue = sorted(rank(a, b) for a, b in self._capacity if self._depth[a] and self._depth[b])
        while queue:
            *_, a, b = queue[0]
            if self._depth[a] >= depth or self._serving[a, b] >= self._capacity[a, b]:
                heapq.heappop(queue)
            elif (current := rank(a, b)) != queue[0]:
                heapq.heapreplace(queue, current)
            else:
                yield from self._add_pair(a, b)

    def _add_pair(self, a: int, b: int) -> list[Direction]:
        """Between two open questions, which changes no other."""
        missing = [way for way in ((a, b), (b, a)) if self._stocked[way] <= self._serving[way]]
        self._stocked.update(missing)
        self._serving.update([(a, b), (b, a)])
        self._depth.update([a, b])
        return missing

    def _survey(self) -> None:
        self._serving = askable(self._stocked)
        self._depth = depths(self._serving)

    def _take(self, tiles: Counter[Direction]) -> Iterator[Direction]:
        self._stocked += tiles
        self._survey()
        return tiles.elements()

    def _price(self, a: int, b: int, pairs: int) -> int:
        """The tiles missing for one more than this many pairs between two categories."""
        return (self._stocked.get((a, b), 0) <= pairs) + (self._stocked.get((b, a), 0) <= pairs)

    def _cheapest_opening(self) -> Counter[Direction] | None:
        closed = [category for category in self._partners if not self._depth[category]]
        best = None
        for category in heapq.nlargest(_OPENINGS_TRIED, closed, key=self._promise):
            best = self._opening(category, best.total() if best else math.inf) or best
        return best

    def _promise(self, question: int) -> tuple[int, int]:
        """Signs of a cheap opening: tiles already made, and pairs that draw in few closed questions."""
        ways = [(question, partner) for partner in self._partners[question]]
        with_open = sum(self._capacity[way] for way in ways if self._depth[way[1]])
        with_one = max(self._capacity[way] for way in ways)
        made = sum(
            min(self._stocked[way] + self._stocked[way[::-1]], 2 * self._capacity[way]) for way in ways
        )
        return made + min(max(with_open, with_one), MIN_PAIRS), with_one

    def _opening(self, question: int, to_beat: float) -> Counter[Direction] | None:
        """The tiles that open a question, and every closed question that its pairs draw in."""
        pairs: Counter[Direction] = Counter()
        opening = {question: 0}
        cost = 0
        while (a := next((c for c, depth in opening.items() if depth < MIN_PAIRS), None)) is not None:
            price, *_, b = min(
                (
                    self._price(a, b, taken),
                    not (self._depth[b] or b in opening),
                    taken - self._capacity[a, b],
                    b,
                )
                for b in self._partners[a]
                if (taken := pairs.get((a, b), 0)) < self._capacity[a, b]
            )
            cost += price
            if cost >= to_beat:
                return None
            pairs.update([(a, b), (b, a)])
            opening[a] += 1
            if not self._depth[b]:
                opening[b] = opening.get(b, 0) + 1
        return pairs - self._stocked
