"""Aksoy and Temizel's experiment: the least noise for three attacks, three networks and six alphas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from msgspec import structs
from PIL import Image
from tqdm import tqdm

from captcha_server.adversarial.classifiers import Classifier, load_classifier
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.ladders import schedule_of
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise, weakest
from captcha_server.adversarial.tensors import Images, l2, rounded, to_images
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PERTURBATIONS
from captcha_server.recipes.schema import Shaping
from captcha_server.reproduction.datasets import list_nips2017
from captcha_server.reproduction.results import Results, joined, journalled

NETWORKS = {
    "IncV3": "timm/inception_v3.tv_in1k",
    "IncresV2": "timm/inception_resnet_v2.tf_in1k",
    "Res50": "timm/resnet50.a1_in1k",
}
ATTACKS = ("fgsm", "cw", "mim")
ALPHAS = (1, 0.8, 0.6, 0.4, 0.2, 0)
SAMPLED_ROWS = ("baseline", "alpha 0")

_AFTER = Shaping(mask=0.635, in_loop=False)
AFTER_THE_ATTACK = {
    "baseline": Shaping(in_loop=False),
    **{f"alpha {alpha}": structs.replace(_AFTER, alpha=alpha) for alpha in ALPHAS},
    "activation, alpha 0.6": structs.replace(_AFTER, alpha=0.6, centre="activation"),
}
IN_THE_LOOP = Shaping(alpha=0.6, mask=0.35, centre="activation", space="yuv")
_SETTINGS = AFTER_THE_ATTACK, IN_THE_LOOP, [PERTURBATIONS[name] for name in (*ATTACKS, "minimal")]


@dataclass(frozen=True)
class Measured:
    by_network: dict[str, Results]
    """Under "ATTACK/ROW", a line a picture: its L2, whether it fools, and whether it does in 8 bits."""
    samples: Results
    """Pictures as attacked on the first network."""


def measure(data: Path, out: Path, count: int, device: torch.device, models_dir: Path | None) -> Measured:
    """The first `count` pictures of the set, less those that a network gets wrong when they are clean."""
    listed = list(list_nips2017(data).items())[:count]
    size = 1 if device.type == "cpu" else 16
    load = cache(partial(load_classifier, device=device, models_dir=models_dir))
    done: dict[str, list[Results]] = {name: [] for name in NETWORKS}
    with tqdm(total=len(listed) * len(NETWORKS), unit="search", desc="Pictures x networks") as progress:
        for start in range(0, len(listed), size):
            batch = listed[start : start + size]
            for name, model in NETWORKS.items():
                inputs = [(path.name, label) for path, label in batch], model, _SETTINGS
                keep_samples = start < 2 and name == next(iter(NETWORKS))
                work = partial(
                    lambda m, b, k: _measure_batch(load(m), b, device, k), model, batch, keep_samples
                )
                done[name].append(journalled(out, inputs, work))
                progress.update(len(batch))
    by_network = {name: joined(parts) for name, parts in done.items()}
    first = by_network[next(iter(NETWORKS))]
    samples = {
        key.removeprefix("sample/"): first.pop(key) for key in list(first) if key.startswith("sample/")
    }
    if not all(by_network.values()):
        raise CaptchaError("A network gets every one of these pictures wrong already. Ask for more pictures.")
    return Measured(by_network, samples)


def _measure_batch(
    classifier: Classifier, batch: Sequence[tuple[Path, int]], device: torch.device, keep_samples: bool
) -> Results:
    size = classifier.size[::-1]
    images = to_images([Image.open(path).resize(size, Image.Resampling.BICUBIC) for path, _ in batch], device)
    labels = torch.tensor([label for _, label in batch], device=device)
    right = classifier(images).argmax(1) == labels
    if not right.any():
        return {}
    images, goal = images[right], Goal(classifier, labels[right])
    results = {"sample/original": images[:2]} if keep_samples else {}

    def record(key: str, attacked: Images, fooled: torch.Tensor) -> None:
        survives = goal.met(classifier(rounded(attacked)))
        results[key] = torch.stack([l2(attacked - images), fooled, survives], dim=1)
        if keep_samples and key.endswith(SAMPLED_ROWS):
            results[f"sample/{key}"] = attacked[:2]

    after = {row: Problem.of(goal, images, way, eight_bit=False) for row, way in AFTER_THE_ATTACK.items()}
    in_loop = Problem.of(goal, images, IN_THE_LOOP, eight_bit=False)
    for name in ATTACKS:
        attack = PERTURBATIONS[name].attack
        shared = schedule_of(after["baseline"], attack)
        for row, problem in (after | {"in the loop": in_loop}).items():
            noise = weakest(problem, schedule_of(problem, attack) if problem.in_loop else shared)
            record(f"{name}/{row}", problem.finished(noise), problem.solved(noise))
    attacked = least_noise(in_loop, PERTURBATIONS["minimal"].attack)
    record("minimal/in the loop", attacked, goal.met(classifier(attacked)))
    return results
