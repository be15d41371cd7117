"""What a search for the least noise is given."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from captcha_server.adversarial.activation import activation_centres
from captcha_server.adversarial.goals import Goal, Score
from captcha_server.adversarial.shaping import Shape
from captcha_server.adversarial.tensors import Images, Noise, Objective, clipped, rounded, straight_through
from captcha_server.recipes.schema import Shaping


@dataclass(frozen=True)
class Problem:
    """Pictures, what counts as fooling a classifier on them, and what is done to an attack's noise."""

    goal: Goal
    images: Images
    shape: Shape
    in_loop: bool
    """Whether the attack sees its noise shaped. In Aksoy and Temizel's method it does not."""
    eight_bit: bool
    """Whether success is judged after rounding. In both papers it is not."""

    @classmethod
    def of(cls, goal: Goal, images: Images, shaping: Shaping, *, eight_bit: bool) -> Self:
        def centres() -> Tensor:
            return activation_centres(goal.classifier, lambda seen: goal.classifier(seen).amax(-1), images)

        return cls(goal, images, Shape.of(shaping, images, centres), shaping.in_loop, eight_bit)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, goal=self.goal[rows], images=self.images[rows], shape=self.shape[rows])

    @property
    def origin(self) -> Images:
        """The pictures in the colour space that the attack works in."""
        return self.shape.origin(self.images)

    def finished(self, noise: Noise) -> Images:
        noise = self.shape(noise)
        if self.eight_bit:  # The noise is rounded, not the sum, so that a grey half level stays grey.
            noise = straight_through(noise, rounded(noise))
        return clipped(self.images + noise)

    def seen(self, noise: Noise) -> Images:
        """What the attack takes its noise to give."""
        return self.finished(noise) if self.in_loop else clipped(self.images + self.shape.to_rgb(noise))

    def objective(self, score: Score) -> Objective:
        origin = self.origin
        return lambda attacked: score(self.goal, self.goal.classifier(self.seen(attacked - origin)))

    @torch.no_grad()
    def solved(self, noise: Noise) -> Tensor:
        return self.goal.met(self.goal.classifier(self.finished(noise)))
