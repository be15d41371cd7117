"""What an attack on a corpus's pictures raises, and easing a tile that went too far."""

import itertools
from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from captcha_server.adversarial.heads import Head
from captcha_server.adversarial.tensors import Images, Objective
from captcha_server.adversarial.views import RandomViews


def decoy_objective(
    head: Head, clean: Images, views: RandomViews, repel: float, convnet_blurred: float = 0
) -> Objective:
    """Features towards the decoy's mean, and away from the truth's mean and the source's own."""
    network = head.network
    heading = normalize(head.decoy) - repel * (normalize(head.truth) + network.features(clean)) / 2
    # Fine texture sways convolutional networks far more than transformers, and would overshoot on them.
    blurred = convnet_blurred if network.is_convolutional else 0
    return lambda images: (network.features(views(images, network.side, blurred)) * heading).sum(1)


def in_turn(objectives: Sequence[Objective]) -> Objective:
    """One objective a call. With momentum, more steps on one model each beat fewer steps on all."""
    turns = itertools.cycle(objectives)
    return lambda images: next(turns)(images)


def together(objectives: Sequence[Objective]) -> Objective:
    return lambda images: torch.stack([objective(images) for objective in objectives]).mean(0)


_LEVELS = 3
# Tiles that lean a little to the decoy offset those that still lean to the truth, so only the far ones ease.
_BALANCED_LEAN = -0.45


def ease(judge: Head, clean: Images, tiles: Images, most: float) -> Images:
    """Give back up to a share `most` of each tile's noise, as long as the judge still favours the decoy.

    A tile that overshoots lets a solver invert its ranking, and is the likeliest to mislead people too.
    """
    eased = tiles
    for level in range(1, _LEVELS + 1) if most else ():
        softer = tiles.lerp(clean, most * level / _LEVELS)
        eased = torch.where(judge.lean(softer).view(-1, 1, 1, 1) <= _BALANCED_LEAN, softer, eased)
    return eased
