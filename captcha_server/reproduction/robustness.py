"""Luo et al.'s experiments: the distance at the first success, and robustness at a fixed distance."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from msgspec import structs
from torch import Tensor
from tqdm import tqdm

from captcha_server.adversarial import transformations
from captcha_server.adversarial.attacks import Minimal
from captcha_server.adversarial.distances import perceptual_distance
from captcha_server.adversarial.filters import blur
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise
from captcha_server.adversarial.spending import spend
from captcha_server.adversarial.tensors import Images, l2, rounded
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PERTURBATIONS, Perturbation
from captcha_server.reproduction.results import Results, joined, journalled
from captcha_server.reproduction.small_networks import Trained

MAX_DISTANCE = 70
PAPER_ATTACKS = ("greedy", "jsma", "lbfgs", "ifgsm")
NOISE_DEVIATIONS = (0.05, 0.1, 0.15, 0.2, 0.25)
TRANSFORMATIONS: dict[str, Callable[[Images], Images]] = {
    **{f"noise {sd}": partial(transformations.gaussian_noise, deviation=sd) for sd in NOISE_DEVIATIONS},
    "jpeg": partial(transformations.jpeg, quality=60),
    "blur": partial(blur, sigma=0.7),
    "contrast": partial(transformations.contrast_change, factor=0.7),
    "brightness": partial(transformations.brightness_change, shift=0.15),
}

_YUV_PICTURES = 200
_SAMPLES = 4


def measure(networks: Mapping[str, Trained], out: Path, count: int) -> dict[tuple[str, str, str], Results]:
    """Results by experiment, network and attack, on the first `count` test pictures that it gets right."""
    runs = {
        ("least", network, attack): _Run(networks[network], PERTURBATIONS[attack], count)
        for network in ("mnist", "cifar10")
        for attack in PAPER_ATTACKS
    }
    for attack in (*PAPER_ATTACKS, "combined", "robust"):
        way = PERTURBATIONS["greedy" if attack == "robust" else attack]
        runs["fixed", "cifar10", attack] = _Run(
            networks["cifar10"], way, count, MAX_DISTANCE, attack == "robust"
        )
    for network in ("cifar10", "cifar10-yuv"):
        for alpha in (1, 0):
            way = structs.replace(PERTURBATIONS["minimal"], attack=Minimal(steps=20), alpha=alpha)
            runs["yuv", network, f"alpha {alpha}"] = _Run(networks[network], way, min(count, _YUV_PICTURES))
    with tqdm(total=sum(len(run.rows) for run in runs.values()), unit="attack") as progress:
        return {key: run.results(out, progress.update) for key, run in runs.items()}


class _Run:
    """One attack on one network, aimed at a random wrong class for each picture."""

    def __init__(
        self,
        trained: Trained,
        way: Perturbation,
        count: int,
        distance: float | None = None,
        robust: bool = False,
    ) -> None:
        self.rows = trained.right.nonzero()[:count, 0]
        if not len(self.rows):
            raise CaptchaError(f"{trained.weights.name} gets no test picture right. Train for more epochs.")
        self._trained, self._way, self._distance, self._robust = trained, way, distance, robust

    def results(self, out: Path, advance: Callable[[int], object]) -> Results:
        parts = []
        for rows in self.rows.split(50 if self._trained.device.type == "cpu" else 1000):
            inputs = self._trained.weights.name, self._way, self._distance, self._robust, rows.tolist()
            parts.append(journalled(out, inputs, partial(self._attack, rows)))
            advance(len(rows))
        return joined(parts)

    def _attack(self, rows: Tensor) -> Results:
        network, test, device = self._trained.network, self._trained.test, self._trained.device
        shifts = torch.randint(1, 10, test.labels.shape, generator=torch.Generator().manual_seed(0))
        goal = Goal(network, ((test.labels + shifts) % 10)[rows].to(device), targeted=True)
        images = test.pixels[rows].to(device) / 255
        problem = Problem.of(goal, images, self._way, eight_bit=False)
        torch.manual_seed(int(rows[0]))
        if self._distance:
            attacked = spend(problem, self._way.attack, self._distance, robust=self._robust)
        else:
            attacked = least_noise(problem, self._way.attack)
        logits = network(attacked)
        return {
            "fooled": goal.met(logits),
            "in 8 bits": goal.met(network(rounded(attacked))),
            "distance": perceptual_distance(images, attacked),
            "l2": l2(attacked - images),
            "gap": goal.gap(logits),
            "targets": goal.labels,
            "clean samples": images[:_SAMPLES],
            "samples": attacked[:_SAMPLES],
            **{name: goal.met(network(change(attacked))) for name, change in TRANSFORMATIONS.items()},
        }
