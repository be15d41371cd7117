"""Prove that a device crafts tiles as the CPU does, and time it.

usage: python -m benchmarks.device [--device cuda] [--tiny]

It runs from a checkout on Python 3.12 and PyTorch 2.11 or later, with timm, SciPy, Pillow and msgspec. It
needs no network, database or renderer: the weights are random, and the objects are simple shapes.
"""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import timm
import torch
from timm.models._hub import save_for_hf
from torch.nn.functional import cross_entropy, interpolate

from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.adversarial.attacks.mim import momentum_iterative
from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.classifiers import load_classifier
from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.distances import clarity
from captcha_server.adversarial.fine_tuning import BATCH, OrderNetwork, Training, rough_scenes
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.scene_crafting import Pull, SceneCrafter, fit_objects, scene_labels
from captcha_server.adversarial.tensors import l2
from captcha_server.pool.admission import examine
from captcha_server.recipes import DEFAULT_ATTACK, PERTURBATIONS, PRESETS, Recipe, vary
from captcha_server.recipes.schema import split_model
from captcha_server.scenes.bank import CutOutBank
from captcha_server.scenes.composing import simple_cut_outs

CPU = torch.device("cpu")
OBJECTS, ROUNDS = 6, 3
SMALL_MODELS = {
    "surrogates": ["test_vit@64", "test_convnext@64"],
    "judge": "test_resnet@64",
    "scene_surrogates": ["test_vit@64"],
    "own_surrogates": ["test_convnext@64"],
    "scene_judge": "test_resnet@64",
}
STILL = {"crop": 1, "blurred": 0, "convnet_blurred": 0, "recompression": 0, "easing": 0}
"""Random views would differ between devices."""
LABELS = [("a", "b")] * 2 + [("b", "a")] * 2
TOLERANCE = 0.3  # A GPU computes in bfloat16, and attacks amplify small differences.

Check = tuple[str, bool, str]


class Models:
    """Networks with random weights, which are the same on every device."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.learner = cache(self._learner)

    def saved(self, model: str) -> str:
        name = split_model(model)[0]
        if not (self.folder / name).exists():
            torch.manual_seed(0)
            save_for_hf(
                timm.create_model(name.rpartition("/")[2]), self.folder / name, safe_serialization=True
            )
        return model

    def _learner(self, device: torch.device, model: str, rough: bool) -> Learner:
        return Learner(Network.load(self.saved(model), device, self.folder, 0.75, rough))

    def corpus_crafter(self, recipe: Recipe, images: torch.Tensor) -> Crafter:
        def fitted(model: str, rough: bool) -> Learner:
            learner = self.learner(images.device, model, rough)
            learner.fit("a", images[:2])
            learner.fit("b", images[2:])
            return learner

        return Crafter(recipe, fitted)

    def scene_crafter(self, recipe: Recipe, bank: CutOutBank) -> SceneCrafter:
        device, own = bank.cut_outs.device, []
        for model in map(self.saved, recipe.own_surrogates):
            torch.manual_seed(0)
            own.append(OrderNetwork(model, OBJECTS, self.folder))
            own[-1].freeze(device, recipe.branch_gradient, rough=True)
        return SceneCrafter(
            recipe,
            lambda model, rough: fit_objects(self.learner(device, model, rough), bank.cut_outs),
            own,
            Pull(),
        )


def simple_bank(device: torch.device) -> CutOutBank:
    generator = torch.Generator().manual_seed(0)
    bank = CutOutBank(lambda: simple_cut_outs(OBJECTS, 1, generator)[:, 0], device)
    bank.generator.manual_seed(0)
    return bank


def agree(ours: float, reference: float) -> tuple[bool, str]:
    return abs(ours - reference) <= TOLERANCE * abs(reference), f"{ours:.3g}, and {reference:.3g} on the CPU"


def check_tiles(models: Models, device: torch.device, images: torch.Tensor, tiny: bool) -> Iterator[Check]:
    """Every attack through every shaping step. The CPU measures how far each moves a surrogate."""
    for name, preset in PRESETS.items():
        fewer = {"steps": 2} if tiny and hasattr(preset.attack, "steps") else {}
        recipe = vary(preset, SMALL_MODELS | STILL | fewer | {"sensitivity": 0.5})
        there, here = (
            models.corpus_crafter(recipe, x).craft(x, LABELS).cpu() for x in (images.to(device), images)
        )
        head = models.learner(CPU, recipe.surrogates[0], not recipe.least).head(LABELS)
        moves = [float((head.lean(images) - head.lean(tiles)).mean()) for tiles in (there, here)]
        yield f"{name} moves a surrogate", *agree(*moves)
        largest, clearness = 255 * float((there - images).abs().max()), float(clarity(images, there).min())
        within = 0.9 < largest <= recipe.epsilon + 0.01 and clearness > recipe.clarity - 0.2
        yield f"{name} keeps its budget", within, f"{largest:.1f} levels, {clearness:.1f} dB"


def check_searches(models: Models, device: torch.device, images: torch.Tensor, tiny: bool) -> Iterator[Check]:
    small = interpolate(images, 32, mode="area")
    for name in ["fgsm", "minimal"] if tiny else PERTURBATIONS:
        sizes = []
        for place in (device, CPU):
            classifier = load_classifier(f"./{models.saved('test_resnet')}", place, models.folder)
            found = perturb(classifier, small.to(place), name, mask=0.5, centre="activation")
            sizes.append(float(l2(found.images.cpu() - small).mean()))
        yield f"the least {name} noise has an L2 of", *agree(*sizes)


def check_scenes(models: Models, device: torch.device) -> Iterator[Check]:
    recipe, made = vary(PRESETS[DEFAULT_ATTACK], SMALL_MODELS | STILL | {"steps": 4}), []
    for bank in map(simple_bank, (device, CPU)):
        scenes = bank.scenes(pairs := bank.random_pairs(8))
        tiles = models.scene_crafter(recipe, bank).craft(scenes.images, scene_labels(pairs.tolist(), scenes))
        made.append((scenes.images.cpu(), tiles.cpu()))
    (there, their_tiles), (here, tiles) = made
    difference = 255 * float((there - here).abs().flatten(1).mean(1).median())
    yield "scenes are composed alike", difference < 0.5, f"{difference:.3f} levels apart"
    yield (
        "noise on scenes has an L2 of",
        *agree(float(l2(their_tiles - there).mean()), float(l2(tiles - here).mean())),
    )


def check_training(models: Models, device: torch.device) -> Iterator[Check]:
    images, pairs = rough_scenes(simple_bank(device), 32)(BATCH)
    network = OrderNetwork(models.saved("test_resnet@32"), OBJECTS, models.folder)
    training = Training(network, lambda _: (images, pairs), 12 * BATCH, device)
    losses = []
    while training.share_done < 1:
        losses.append(float(cross_entropy(network(images).detach().mT, pairs.to(device))))
        training.step()
    yield "fine-tuning lowers its loss", losses[-1] < losses[0], f"from {losses[0]:.2f} to {losses[-1]:.2f}"


def check_recovery(device: torch.device) -> Iterator[Check]:
    def greedy(rows: range) -> int:
        return len(torch.empty(2**50 if len(rows) > 2 else 1, dtype=torch.uint8, device=device)) * len(rows)

    sizes = list(Batcher("One item", lambda: 8).map(greedy, range(8)))
    yield "a batch that runs out of memory is split", sizes == [2] * 4, f"into {sizes}"


def time_scenes(models: Models, device: torch.device, tiny: bool) -> None:
    """From composing to encoded and judged bytes. A batch is encoded while the next is crafted."""
    recipe = vary(PRESETS[DEFAULT_ATTACK], SMALL_MODELS | {"steps": 2} if tiny else {})
    size, batches = (2, 1) if tiny else (256, 4) if device.type == "cuda" else (12, 1)
    bank = simple_bank(device)
    crafter = models.scene_crafter(recipe, bank)

    def ours(_: object) -> int:
        with ThreadPoolExecutor(1) as encoder:
            waiting = []
            for pairs in bank.random_pairs(size * batches).split(size):
                scenes = bank.scenes(pairs)
                labels = scene_labels(pairs.tolist(), scenes)
                tiles = crafter.craft(scenes.images, labels)
                waiting.append(encoder.submit(examine, crafter, scenes.images, tiles, labels))
        return sum(not candidate.fault for batch in waiting for candidate in batch.result())

    seconds, made = in_turns({"ours": ours, "peer": peer_attack(device, tiny)}, range(1 + ROUNDS))
    rates = {who: [n / s for n, s in zip(made[who], seconds[who], strict=True)][1:] for who in seconds}
    print(f"Admitted scenes a second: {spread(rates['ours'], 1)}. The peer: {spread(rates['peer'], 1)}.")
    peer = "torchattack's DI-FGSM" if find_spec("torchattack") else "15 steps in stock PyTorch"
    print_ratio(f"A scene against {peer}", rates["ours"], rates["peer"], "3, and 200 a second, on an H100")


def peer_attack(device: torch.device, tiny: bool):
    names = ["test_resnet"] if tiny else ["vit_small_patch16_224", "convnext_tiny"]
    stock = Ensemble(timm.create_model(name) for name in names).eval().requires_grad_(False).to(device)
    images = torch.rand(128 if device.type == "cuda" else 2, 3, *[32 if tiny else 224] * 2, device=device)
    labels = stock(images).argmax(1)
    attack = partial(
        momentum_iterative, lambda x: cross_entropy(stock(x), labels), images, 16 / 255, steps=15
    )
    if find_spec("torchattack"):
        from torchattack import DIFGSM

        attack = partial(DIFGSM(stock, device=device, eps=16 / 255, steps=15), images, labels)
    return lambda _: len(attack().cpu())


class Ensemble(torch.nn.ModuleList):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return sum(model(images) for model in self) / len(self)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--tiny", action="store_true", help="Few steps and small models, to check this script."
    )
    options = parser.parse_args(arguments)
    device, failures = choose_device(options.device), 0
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"PyTorch {torch.__version__} on {name}")
    images = interpolate(
        torch.rand(4, 3, 12, 12, generator=torch.Generator().manual_seed(0)), 64, mode="bilinear"
    )
    with tempfile.TemporaryDirectory() as folder:
        models = Models(Path(folder))
        for checks in (
            check_tiles(models, device, images, options.tiny),
            check_searches(models, device, images, options.tiny),
            check_scenes(models, device),
            check_training(models, device),
            check_recovery(device),
        ):
            for what, passed, figures in checks:
                failures += not passed
                print(f"{'ok' if passed else 'FAILED':<7}{what}: {figures}", flush=True)
        time_scenes(models, device, options.tiny)
    if failures:
        raise SystemExit(f"{failures} checks failed.")


if __name__ == "__main__":
    main()
