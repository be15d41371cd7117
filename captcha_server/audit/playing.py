"""Playing grids from a solver's scores, and how sure the resulting rate is."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from captcha_server.audit.report import Rate, Result
from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.grids import Sampler
from captcha_server.pool.serving import ServedSource

GRIDS = 40_000
_Z = 1.96

Scores = NDArray[np.float64]
"""Shaped (sources, categories): how much a solver takes each tile for each category."""
Indices = NDArray[np.int64]
Marks = NDArray[np.bool_]


class Play(NamedTuple):
    strategy: str
    passed: Marks


@dataclass(frozen=True)
class Grids:
    """Grids, each a row of source numbers, and the labels behind them."""

    names: Sequence[str]
    category: Indices
    decoy: Indices
    question: Indices
    members: Indices

    @classmethod
    def drawn(cls, sources: Sequence[ServedSource], names: Sequence[str], grids: int = 0) -> Self:
        """Drawn by the code that draws for visitors."""
        sampler, rng = (
            Sampler(sources, {index: (name, {}) for index, name in enumerate(names)}),
            random.Random(0),
        )
        drawn = [sampler.draw(rng) for _ in range(grids or GRIDS)]
        category, decoy = np.array([(source.category, source.decoy) for source in sources]).T
        question = category[[grid.source_ids[grid.answer[0]] for grid in drawn]]
        return cls(names, category, decoy, question, np.array([grid.source_ids for grid in drawn]))

    @cached_property
    def truth(self) -> Marks:
        truth: Marks = self.category[self.members] == self.question[:, None]
        return truth

    @cached_property
    def asked(self) -> Marks:
        """Shaped like Scores: whether a source appears under a question."""
        questions = np.arange(len(self.names))
        asked: Marks = (self.category[:, None] == questions) | (self.decoy[:, None] == questions)
        return asked

    def guessing(self) -> float:
        """The pass rate of the best blind guess: any tiles, as many as are likeliest to be exactly right."""
        rates = []
        for question, pool in enumerate(self.asked.sum(0)):
            true = int((self.category == question).sum())
            ways = [comb(true, k) * comb(pool - true, GRID_SIZE - k) for k in range(1, GRID_SIZE + 1)]
            rates.append(max(way / comb(GRID_SIZE, k) for k, way in enumerate(ways, 1)) / sum(ways))
        return float(np.array(rates)[self.question].mean())

    def graded(self, selected: Marks) -> Marks:
        passed: Marks = (selected == self.truth).all(1)
        return passed

    def cuts(self, strategy: str, scores: Scores, *, either_way: bool = False) -> Iterator[Play]:
        """Select the tiles above the grid's widest gap, or above the question's median score."""
        for name, signed in ((strategy, scores), (f"{strategy}, inverted", -scores))[: 1 + either_way]:
            shown = signed[self.members, self.question[:, None]]
            ranked = np.sort(shown)
            gap = np.take_along_axis(ranked, np.diff(ranked).argmax(1)[:, None], 1)
            # In a sample of scenes only about half are true. A bot's median over the endless supply would be
            # exact, so the solver is told how many lie above it.
            falling = -np.sort(np.where(self.asked, -signed, np.inf), 0)
            median = falling[np.bincount(self.category), np.arange(len(self.names))][self.question, None]
            for cut, level in (("widest gap", gap), ("median", median)):
                yield Play(f"{name}, cut at the {cut}", self.graded(shown > level))

    def result(self, solver: str, play: Play, clean: Play | None = None, seen: bool = False) -> Result:
        rate, categories = self._rates(play.passed)
        return Result(solver, play.strategy, rate, categories, clean and self._rates(clean.passed)[0], seen)

    def _rates(self, passed: Marks) -> tuple[Rate, dict[str, Rate]]:
        """Overall and by question. The jackknife leaves out each source in turn, with every grid that has it.

        Grids are cheap and share their sources, so counting them as the trials would claim far too much.
        """
        count, moves, categories = len(self.category), np.zeros(len(self.category)), {}
        for question, name in enumerate(self.names):
            these = self.question == question
            members, wins = self.members[these], passed[these]
            grids_without = len(wins) - np.bincount(members.ravel(), minlength=count)
            wins_without = wins.sum() - np.bincount(members[wins].ravel(), minlength=count)
            move = wins_without / grids_without.clip(1) - wins.mean()
            categories[name] = _interval(wins, move[self.asked[:, question]])
            moves += these.mean() * move
        return _interval(passed, moves), categories


def best(plays: Iterable[Play]) -> Play:
    return max(plays, key=lambda play: np.count_nonzero(play.passed))


def _interval(passed: Marks, moves: NDArray[np.float64]) -> Rate:
    """Wilson's, for as many independent trials as would have the jackknife's variance (Korn and Graubard)."""
    rate, variance = float(passed.mean()), float((len(moves) - 1) * moves.var())
    trials = min(rate * (1 - rate) / variance, len(passed)) if variance > 1e-18 else len(moves)
    centre = (rate + _Z**2 / (2 * trials)) / (1 + _Z**2 / trials)
    reach = _Z * (rate * (1 - rate) / trials + (_Z / (2 * trials)) ** 2) ** 0.5 / (1 + _Z**2 / trials)
    return Rate(rate, max(0, min(rate, centre - reach)), min(1, max(rate, centre + reach)))
