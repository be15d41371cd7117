"""What an attack raises, and what the judge measures: a picture's place between its truth and its decoy."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import Images, Objective
from captcha_server.adversarial.views import RandomViews


@dataclass(frozen=True)
class Head:
    """A nearest-mean classifier on one network, cut down to the two categories of each picture in a batch."""

    network: Network
    truth: Tensor
    decoy: Tensor

    def lean(self, images: Images) -> Tensor:
        """1 at the mean of the true category, -1 at the decoy's, and 0 where the head cannot choose."""
        axis = (self.truth - self.decoy) / 2
        offset = self.network.features(images) - (self.truth + self.decoy) / 2
        return (offset * axis).sum(1) / axis.square().sum(1).clamp_min(1e-12)


def decoy_objective(head: Head, clean: Images, views: RandomViews, repel: float) -> Objective:
    """Features towards the decoy's mean, and away from the truth's mean and the source's own."""
    network = head.network
    heading = normalize(head.decoy) - repel * (normalize(head.truth) + network.features(clean)) / 2
    return lambda images: (network.features(views(images, network.side)) * heading).sum(1)


def in_turn(objectives: Sequence[Objective]) -> Objective:
    """One objective a call. With momentum, more steps on one model each beat fewer steps on all."""
    turns = itertools.cycle(objectives)
    return lambda images: next(turns)(images)


def together(objectives: Sequence[Objective]) -> Objective:
    return lambda images: torch.stack([objective(images) for objective in objectives]).mean(0)
