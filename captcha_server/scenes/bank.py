"""A changing stock of cut-outs. Rendering is far slower than composing, so each is reused."""

import secrets
from collections.abc import Callable

import torch
from torch import Tensor

from captcha_server.scenes.composing import SIDE, Scenes, compose

MOST_VARIANTS = 24
_FIRST_VARIANTS = 3
_MOST_TRIES = 30


class CutOutBank:
    def __init__(self, render_all: Callable[[], Tensor], device: torch.device) -> None:
        """`render_all` returns a new cut-out of every object, shaped [objects, 4, S, S]."""
        self._render_all = render_all
        self.cut_outs = torch.stack([render_all() for _ in range(_FIRST_VARIANTS)], 1).to(device)
        self.generator = torch.Generator().manual_seed(secrets.randbits(63))

    def renew(self) -> None:
        """Add a new variant of every object. In a full bank, it takes the place of the oldest."""
        new = self._render_all().to(self.cut_outs.device)[:, None]
        self.cut_outs = torch.cat([self.cut_outs[:, 1 - MOST_VARIANTS :], new], 1)

    def fill(self) -> None:
        while self.cut_outs.shape[1] < MOST_VARIANTS:
            self.renew()

    def random_pairs(self, count: int) -> Tensor:
        return torch.rand(count, len(self.cut_outs), generator=self.generator).argsort(1)[:, :2]

    def scenes(self, pairs: Tensor, side: int = SIDE) -> Scenes:
        return self.completed(plain_scenes(self.cut_outs, pairs, self.generator, side), pairs)

    def completed(self, scenes: Scenes, pairs: Tensor) -> Scenes:
        """Replace the scenes that are not plain. Two slender objects may need new cut-outs for that."""
        for tries in range(MOST_VARIANTS):
            if not len(rows := (~scenes.plain).nonzero()[:, 0]):
                return scenes
            if tries:
                self.renew()
            again = plain_scenes(self.cut_outs, pairs[rows.cpu()], self.generator, scenes.images.shape[-1])
            _replace(scenes, rows, again)
        raise ValueError(f"The objects {pairs[rows.cpu()][0].tolist()} do not overlap plainly.")


def plain_scenes(cut_outs: Tensor, pairs: Tensor, generator: torch.Generator, side: int = SIDE) -> Scenes:
    """A scene for each (front, back) pair. One that is not plain is composed again, up to a limit."""
    scenes = compose(cut_outs, pairs, generator, side)
    for _ in range(_MOST_TRIES):
        if not len(rows := (~scenes.plain).nonzero()[:, 0]):
            break
        _replace(scenes, rows, compose(cut_outs, pairs[rows.cpu()], generator, side))
    return scenes


def _replace(scenes: Scenes, rows: Tensor, others: Scenes) -> None:
    for whole, part in zip(scenes, others, strict=True):
        whole[rows] = part
