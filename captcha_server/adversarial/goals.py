"""What it means to fool a classifier, and the scores that lead there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from captcha_server.adversarial.tensors import Images

# Folding batch norm or changing the batch size moves a logit by less, so a success holds in other programs.
SAFE_MARGIN = 1e-3
_LARGEST_LEAD = 8
_NEAR_LOG_ODDS = -2


@dataclass(frozen=True)
class Goal:
    """Be classified as `labels` if targeted, or else as anything but."""

    classifier: Callable[[Images], Tensor]
    labels: Tensor
    targeted: bool = False

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, labels=self.labels[rows])

    def met(self, logits: Tensor) -> Tensor:
        return self.margin(logits) > 0

    def margin(self, logits: Tensor) -> Tensor:
        """How far the logits are past the decision boundary: minus C&W's f."""
        own, others = self._split(logits)
        return self._signed(own - others.amax(1)) - SAFE_MARGIN

    def log_odds(self, logits: Tensor) -> Tensor:
        """Its gradient points where the cross-entropy's does, and does not vanish on a confident picture."""
        own, others = self._split(logits)
        return self._signed(own - others.logsumexp(1))

    def log_likelihood(self, logits: Tensor) -> Tensor:
        """Of the target, or of all the wrong classes together."""
        return torch.nn.functional.logsigmoid(self.log_odds(logits))

    def gap(self, logits: Tensor, k: float = 100) -> Tensor:
        """Luo et al., equation 8: the target's probability less a smooth maximum of the others.

        Probabilities saturate in float32, so the top logit's lead is capped. That scales the gradient up and
        keeps its direction.
        """
        top, places = logits.detach().topk(2)
        excess = (top[:, :1] - top[:, 1:] - _LARGEST_LEAD).clamp_min(0)
        own, others = self._split(logits.scatter_add(1, places[:, :1], -excess).softmax(1))
        return self._signed(own - (k * others).logsumexp(1) / k)

    def gap_from_afar(self, logits: Tensor, k: float = 100) -> Tensor:
        """The gap, taken on log-probabilities while the goal is far off.

        An unlikely class has almost no part in the gap's gradient, so the greedy algorithm would only swap
        the two likeliest classes back and forth.
        """
        own, others = self._split(logits)
        far = self.log_odds(logits) < _NEAR_LOG_ODDS
        return torch.where(far, self._signed(own - (k * others).logsumexp(1) / k), self.gap(logits, k))

    def _split(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        places = self.labels[:, None]
        return scores.gather(1, places)[:, 0], scores.scatter(1, places, -torch.inf)

    def _signed(self, lead: Tensor) -> Tensor:
        return lead if self.targeted else -lead


Score = Callable[[Goal, Tensor], Tensor]
"""One of a goal's methods, from logits to what an attack raises."""
