"""Nearest-mean classifiers on the operator's categories."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import Images

Labels = Sequence[tuple[Hashable, Hashable]]
"""Each picture's category and decoy, under the keys given to `Learner.fit`."""


@dataclass(frozen=True)
class Head:
    """A classifier cut down to the two categories of each picture in a batch."""

    network: Network
    truth: Tensor
    decoy: Tensor

    def lean(self, images: Images) -> Tensor:
        """1 at the mean of the true category, -1 at the decoy's, and 0 where the head cannot choose."""
        axis = (self.truth - self.decoy) / 2
        offset = self.network.features(images) - (self.truth + self.decoy) / 2
        return (offset * axis).sum(1) / axis.square().sum(1).clamp_min(1e-12)


@dataclass(frozen=True)
class Learner:
    network: Network
    means: dict[Hashable, Tensor] = field(default_factory=dict)
    fitted_on: dict[Hashable, object] = field(default_factory=dict)
    """Whatever tells the caller that a category's mean is still up to date."""

    def fit(self, category: Hashable, examples: Images) -> None:
        batcher = Batcher("One example of a category", lambda: len(examples))
        parts = batcher.map(lambda rows: self.network.features(examples[list(rows)]), range(len(examples)))
        self.means[category] = torch.cat(list(parts)).mean(0)

    def head(self, labels: Labels) -> Head:
        truth, decoy = (torch.stack([self.means[key] for key in keys]) for keys in zip(*labels, strict=True))
        return Head(self.network, truth, decoy)
