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
    """Be classified as `labels` if targeted, or else as anything but.

    A classifier may give logits shaped (picture, view, class), with labels shaped (picture, view). The goal
    is then met only when it is met in every view.
    """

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
        return self._signed(own - others.amax(-1)).amin(1) - SAFE_MARGIN

    def log_odds(self, logits: Tensor) -> Tensor:
        """Its gradient points where the cross-entropy's does, and does not vanish on a confident picture."""
        return self._log_odds(logits).mean(1)

    def log_likelihood(self, logits: Tensor) -> Tensor:
        """Of the target, or of all the wrong classes together."""
        return torch.nn.functional.logsigmoid(self._log_odds(logits)).sum(1)

    def gap(self, logits: Tensor, k: float = 100) -> Tensor:
        """Luo et al., equation 8: the target's probability less a smooth maximum of the others."""
        return self._gap(logits, k).amin(1)

    def gap_from_afar(self, logits: Tensor, k: float = 100) -> Tensor:
        """The gap, taken on log-probabilities while the goal is far off.

        An unlikely class has almost no part in the gap's gradient, so the greedy algorithm would only swap
        the two likeliest classes back and forth.
        """
        far = self._log_odds(logits) < _NEAR_LOG_ODDS
        return torch.where(far, self._smooth_lead(logits, k), self._gap(logits, k)).amin(1)

    def _log_odds(self, logits: Tensor) -> Tensor:
        return self._smooth_lead(logits, 1)

    def _gap(self, logits: Tensor, k: float) -> Tensor:
        """Probabilities saturate in float32, so the top logit's lead is capped.

        That scales the gradient up and keeps its direction.
        """
        top, places = logits.detach().topk(2)
        excess = (top[..., :1] - top[..., 1:] - _LARGEST_LEAD).clamp_min(0)
        return self._smooth_lead(logits.scatter_add(-1, places[..., :1], -excess).softmax(-1), k)

    def _smooth_lead(self, scores: Tensor, k: float) -> Tensor:
        own, others = self._split(scores)
        return self._signed(own - (k * others).logsumexp(-1) / k)

    def _split(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The label's score and the other classes' scores, for each picture and view."""
        scores = scores.reshape(len(scores), -1, scores.shape[-1])
        places = self.labels.reshape(len(scores), -1, 1)
        return scores.gather(-1, places)[..., 0], scores.scatter(-1, places, -torch.inf)

    def _signed(self, lead: Tensor) -> Tensor:
        return lead if self.targeted else -lead


Score = Callable[[Goal, Tensor], Tensor]
"""One of a goal's methods, from logits to what an attack raises."""
