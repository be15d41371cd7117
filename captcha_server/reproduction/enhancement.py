"""Aksoy and Temizel's experiment: the least noise for three attacks, three networks and six alphas."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm

from captcha_server.adversarial.classifiers import Classifier, load_classifier
from captcha_server.adversarial.distances import colour_noise
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.ladders import scaling_schedule, schedule_of
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise, weakest
from captcha_server.adversarial.tensors import Images, Noise, l2, rounded, to_images
from captcha_server.errors import CaptchaError
from captcha_server.recipes.schema import PERTURBATIONS, Shaping
from captcha_server.reproduction import cw_iterates
from captcha_server.reproduction.datasets import list_nips2017
from captcha_server.reproduction.results import Results, joined, journalled

NETWORKS = {
    "IncV3": "timm/inception_v3.tv_in1k",
    "IncresV2": "timm/inception_resnet_v2.tf_in1k",
    "Res50": "timm/resnet50.a1_in1k",
}
ATTACKS = ("fgsm", "cw", "mim")
ALPHAS = {f"alpha {alpha}": alpha for alpha in (1, 0.8, 0.6, 0.4, 0.2, 0)}
TABLE_ROWS = ("baseline", *ALPHAS)
OUR_ROWS = ("activation, alpha 0.6", "in the loop")
SAMPLED_ROWS = ("baseline", "alpha 0")
RESCALED_ROWS = ("baseline", "alpha 1", "alpha 0.6", "alpha 0.2")
RESCALED_ITERATIONS = (10, 50)

_SIGMA = 190  # In pixels, whatever the network's input size.
_IN_THE_LOOP = Shaping(alpha=0.6, mask=0.35, centre="activation", space="yuv")
_SAMPLES = 2


@dataclass(frozen=True)
class Measured:
    by_network: dict[str, Results]
    """Under "ATTACK/ROW", a line a picture: L2, colour noise, success, and success in 8 bits.

    Under "best/ROW" and "last/ROW" are the tables of `cw_iterates.measure_iterates`.
    """
    samples: Results
    """Pictures as attacked on the first network, in 8 bits."""


class _Batch:
    """Some pictures that one network gets right, and the results so far."""

    def __init__(self, goal: Goal, images: Images, keep_samples: bool) -> None:
        self.goal, self.images, self._keep_samples = goal, images, keep_samples
        self.results: Results = {}

    def problem(self, row: str) -> Problem:
        sigma = _SIGMA / self.images.shape[-1]
        shaping = {
            "baseline": Shaping(in_loop=False),
            **{name: Shaping(alpha=alpha, mask=sigma, in_loop=False) for name, alpha in ALPHAS.items()},
            "activation, alpha 0.6": Shaping(alpha=0.6, mask=sigma, centre="activation", in_loop=False),
            "in the loop": _IN_THE_LOOP,
            "unshaped": Shaping(),
        }[row]
        return Problem.of(self.goal, self.images, shaping, eight_bit=False)

    def record(self, key: str, attacked: Images) -> None:
        fooled = [self.goal.met(self.goal.classifier(seen)) for seen in (attacked, rounded(attacked))]
        sizes = l2(attacked - self.images), colour_noise(self.images, attacked)
        self.results[key] = torch.stack([*sizes, *fooled], dim=1)

    def sample(self, key: str, images: Images) -> None:
        if self._keep_samples:
            self.results[f"sample/{key}"] = (255 * images[:_SAMPLES]).round().byte()

    def rescale(self, name: str, noise: Noise) -> None:
        """Scale one noise to the decision boundary under each shaping, which compares directions alone."""
        for row in RESCALED_ROWS:
            problem = self.problem(row)
            self.record(
                f"{name} rescaled/{row}", problem.finished(weakest(problem, scaling_schedule(noise / 16)))
            )


def _search(name: str, batch: _Batch) -> None:
    """The search that `perturb` uses, for each row of the table."""
    attack = PERTURBATIONS[name].attack
    shared = schedule_of(batch.problem("baseline"), attack)
    for row in (*TABLE_ROWS, *OUR_ROWS):
        problem = batch.problem(row)
        noise = weakest(problem, schedule_of(problem, attack) if problem.in_loop else shared)
        batch.record(f"{name}/{row}", problem.finished(noise))
        if row in SAMPLED_ROWS:
            batch.sample(f"{name}/{row}", problem.finished(noise))
        if row == "baseline" and name != "fgsm":  # FGSM's search is a rescaling already.
            batch.rescale(name, noise)


def _minimal(batch: _Batch) -> None:
    batch.sample("original", batch.images)
    for row in ("unshaped", "in the loop"):
        batch.record(f"minimal/{row}", least_noise(batch.problem(row), PERTURBATIONS["minimal"].attack))


def _cleverhans(batch: _Batch) -> None:
    problems = {row: batch.problem(row) for row in TABLE_ROWS}
    found = cw_iterates.iterates(problems["baseline"])
    for kind, iterates in found.items():
        for row, table in cw_iterates.measure_iterates(iterates, problems).items():
            batch.results[f"{kind}/{row}"] = table
    batch.rescale("cw 1", found["last"].after(1))
    for iterations in RESCALED_ITERATIONS:
        batch.rescale(f"cw {iterations}", found["best"].after(iterations))


EXPERIMENTS: dict[str, Callable[[_Batch], None]] = {
    **{name: partial(_search, name) for name in ATTACKS},
    "minimal": _minimal,
    "cleverhans": _cleverhans,
}


def measure(
    data: Path,
    out: Path,
    count: int,
    device: torch.device,
    models_dir: Path | None,
    *,
    batch_size: int | None = None,
    networks: Iterable[str] = NETWORKS,
    experiments: Iterable[str] = EXPERIMENTS,
) -> Measured:
    """The first `count` pictures of the set, less those that a network gets wrong when they are clean.

    Several processes can share `out`, each with its own networks or experiments.
    """
    listed = list(list_nips2017(data).items())[:count]
    size = batch_size or (1 if device.type == "cpu" else 16)
    batches = [listed[start : start + size] for start in range(0, len(listed), size)]
    load = cache(partial(load_classifier, device=device, models_dir=models_dir))
    settings = (
        _SIGMA,
        _IN_THE_LOOP,
        cw_iterates.SETTINGS,
        [PERTURBATIONS[name] for name in (*ATTACKS, "minimal")],
    )
    done: dict[str, list[Results]] = {name: [] for name in networks}
    for pictures, network, experiment in tqdm(list(product(batches, done, experiments)), unit="experiment"):
        keep_samples = network == next(iter(NETWORKS)) and pictures[0] in listed[:_SAMPLES]
        model = NETWORKS[network]
        inputs = [(path.name, label) for path, label in pictures], model, experiment, keep_samples, settings
        work = partial(_measure_batch, partial(load, model), pictures, experiment, keep_samples)
        done[network].append(journalled(out, inputs, work))
    by_network, samples = {name: joined(parts) for name, parts in done.items()}, {}
    for results in by_network.values():
        for key in [key for key in results if key.startswith("sample/")]:
            samples[key.removeprefix("sample/")] = results.pop(key)
    if not all(by_network.values()):
        raise CaptchaError("A network gets every one of these pictures wrong already. Ask for more pictures.")
    return Measured(by_network, samples)


def _measure_batch(
    load: Callable[[], Classifier], pictures: Sequence[tuple[Path, int]], experiment: str, keep_samples: bool
) -> Results:
    classifier = load()
    size, device = classifier.size[::-1], classifier.mean.device
    images = to_images(
        [Image.open(path).resize(size, Image.Resampling.BICUBIC) for path, _ in pictures], device
    )
    labels = torch.tensor([label for _, label in pictures], device=device)
    right = classifier(images).argmax(1) == labels
    if not right.any():
        return {}
    batch = _Batch(Goal(classifier, labels[right]), images[right], keep_samples)
    EXPERIMENTS[experiment](batch)
    return batch.results
