"""Solvers that use no model. A sound pool holds all but the leaked corpus to guessing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from captcha_server.audit.playing import Grids, Play
from captcha_server.audit.views import thumbnails, unit
from captcha_server.balance import GRID_SIZE

_SAME_PICTURE = 0.9
_WATCHES = 4

Solver = Callable[[Grids], Iterator[Play]]


def byte_length(grids: Grids, jpegs: Sequence[bytes]) -> Iterator[Play]:
    lengths = np.array([len(jpeg) for jpeg in jpegs], float)
    yield from grids.cuts("the longer tiles", lengths[:, None] * grids.asked, either_way=True)


def position(grids: Grids) -> Iterator[Play]:
    """Each half of the grids is answered with the other half's commonest answer."""
    answers = grids.truth @ 2 ** np.arange(GRID_SIZE)
    half = np.arange(len(answers)) % 2
    commonest = np.array([np.bincount(answers[half != side]).argmax() for side in (0, 1)])
    yield Play("the commonest answer", answers == commonest[half])


def _in_watches(solver: Solver) -> Solver:
    """Watch and play several runs of grids apart. With nothing to find, one alone can be lucky."""

    def watching(grids: Grids) -> Iterator[Play]:
        runs = zip(*(np.array_split(part, _WATCHES) for part in (grids.question, grids.members)), strict=True)
        for plays in zip(*(solver(replace(grids, question=q, members=m)) for q, m in runs), strict=True):
            yield Play(plays[0].strategy, np.concatenate([play.passed for play in plays]))

    return watching


@_in_watches
def counting(grids: Grids) -> Iterator[Play]:
    counts = np.zeros(grids.asked.shape)
    np.add.at(counts, (grids.members, grids.question[:, None]), 1)
    yield from grids.cuts("showings under the question", counts, either_way=True)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    yield from grids.cuts("share of showings under the question", shares, either_way=True)


@_in_watches
def co_occurrence(grids: Grids) -> Iterator[Play]:
    """Split each question's sources by who appears with whom. Any rule on a grid's true count shows there."""
    avoiding, meeting = np.zeros((2, *grids.asked.shape))
    for question, pool in enumerate(grids.asked.T):
        shown = (np.cumsum(pool) - 1)[grids.members[grids.question == question]]
        together = np.zeros((pool.sum(), pool.sum()))
        np.add.at(together, (shown[:, :, None], shown[:, None]), 1)
        others = ~np.eye(pool.sum(), dtype=bool)
        _, splits = np.linalg.eigh((together - together[others].mean()) * others)
        avoiding[pool, question], meeting[pool, question] = splits[:, 0], splits[:, -1]
    yield from grids.cuts("sources that avoid each other", avoiding, either_way=True)
    yield from grids.cuts("sources that appear together", meeting, either_way=True)


def leaked_corpus(
    grids: Grids, clean: Sequence[Image.Image], tiles: Sequence[Image.Image], share: float
) -> Iterator[Play]:
    """Look each tile up among a share of the labelled sources, and toss a coin for those not found."""
    rng = np.random.default_rng(0)
    leaked = rng.permutation(len(clean))[: max(1, round(share * len(clean)))]
    sources, served = (
        unit(t - t.mean(1, keepdims=True)) for t in (thumbnails(clean, 16), thumbnails(tiles, 16))
    )
    likeness = served @ sources[leaked].T
    found, label = likeness.max(1) > _SAME_PICTURE, grids.category[leaked[likeness.argmax(1)]]
    coins = rng.random(grids.members.shape) < 0.5
    selected = np.where(found[grids.members], label[grids.members] == grids.question[:, None], coins)
    yield Play("the nearest leaked thumbnail", grids.graded(selected))
