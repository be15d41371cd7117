"""FGSM, MIM, C&W and the search for the least noise, on ResNet-50. The stock model judges everyone.

adv-lib has neither FGSM nor MIM, and torchattack has no C&W.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import foolbox
import torch
import torchattack
from torch.nn.functional import cross_entropy

from benchmarks.peers import DEVICE, RESNET, adv_lib, nips_pictures, stock_model
from benchmarks.ratios import in_turns, print_ratio
from captcha_server.adversarial import kernels
from captcha_server.adversarial.attacks.fgsm import fast_gradient_sign
from captcha_server.adversarial.attacks.mim import momentum_iterative
from captcha_server.adversarial.classifiers import load_classifier, stock_classifier
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.tensors import l2
from captcha_server.adversarial.tuning import tune

# At 8 levels even a poor gradient fools most pictures, so only the smaller budget compares their quality.
LEVELS = (8, 0.25)
TARGET = "3" if kernels.have_bfloat16() else "2"
STOCK = stock_model()
FOOLBOX = foolbox.PyTorchModel(STOCK, bounds=(0, 1), device=DEVICE)


def race(work: str, target: str, attacks: Mapping[str, Callable], pictures: torch.Tensor, batch: int) -> None:
    """Each attack takes pictures and labels."""
    batches = [(images, STOCK(images).argmax(1)) for images in pictures.split(batch)]
    STOCK(pictures[:batch].clone().requires_grad_()).sum().backward()
    contenders = {name: lambda given, run=run: run(*given).detach().cpu() for name, run in attacks.items()}
    seconds, results = in_turns(contenders, batches)
    for name in attacks:
        attacked = torch.cat(results[name]).to(DEVICE)
        fooled = torch.cat(
            [
                STOCK(a).argmax(1) != labels
                for a, (_, labels) in zip(attacked.split(batch), batches, strict=True)
            ]
        )
        print(
            f"  {name:12} {1000 * sum(seconds[name]) / len(pictures):8.1f} ms a picture, "
            f"fooled {fooled.sum()} of {len(pictures)}, mean L2 {l2(attacked - pictures)[fooled].mean():.4f}"
        )
    fastest = min(attacks.keys() - {"ours"}, key=lambda name: sum(seconds[name]))
    print_ratio(f"{work} against {fastest}", seconds[fastest], seconds["ours"], target)


def as_a_surrogate(attack: Callable, epsilon: float) -> Callable:
    model = tune(stock_classifier(RESNET), 224, DEVICE, rough=True)

    def run(images, labels):
        goal = Goal(model, labels)
        return (images + attack(lambda seen: goal.log_odds(model(seen).float()), images, epsilon)).clamp(0, 1)

    return run


def fgsm(data: Path) -> None:
    for levels in LEVELS:
        epsilon = levels / 255
        attacks = {
            "ours": as_a_surrogate(fast_gradient_sign, epsilon),
            "torchattack": torchattack.FGSM(STOCK, device=DEVICE, eps=epsilon),
            "Foolbox": partial(with_foolbox, foolbox.attacks.FGSM(), epsilon),
        }
        race(f"FGSM at {levels} levels", TARGET, attacks, nips_pictures(data, 64), batch=8)


def mim(data: Path) -> None:
    for levels in LEVELS:
        epsilon = levels / 255
        theirs = foolbox.attacks.LinfMomentumIterativeFastGradientMethod(steps=10, abs_stepsize=epsilon / 10)
        attacks = {
            "ours": as_a_surrogate(momentum_iterative, epsilon),
            "torchattack": torchattack.MIFGSM(STOCK, device=DEVICE, eps=epsilon, steps=10),
            "Foolbox": partial(with_foolbox, theirs, epsilon),
        }
        race(f"MIM at {levels} levels", TARGET, attacks, nips_pictures(data, 16, first=64), batch=4)


def with_foolbox(attack: Callable, epsilon: float, images, labels):
    return attack(FOOLBOX, images, labels, epsilons=epsilon)[1]


def cw(data: Path) -> None:
    ours, constant, rate = load_classifier(RESNET, DEVICE), 0.2, 0.002
    theirs = foolbox.attacks.L2CarliniWagnerAttack(1, 40, rate, initial_const=constant, abort_early=False)
    alike = {"learning_rate": rate, "initial_const": constant, "binary_search_steps": 1, "abort_early": False}
    attacks = {
        "ours": lambda x, y: perturb(ours, x, "cw", labels=y, eight_bit=False, constant=constant).images,
        "Foolbox": lambda x, y: theirs(FOOLBOX, x, y, epsilons=None)[0],
        "adv-lib": partial(adv_lib().carlini_wagner_l2, STOCK, max_iterations=40, **alike),
    }
    race("C&W, 40 steps,", "2", attacks, nips_pictures(data, 6, first=80), batch=2)


def search(data: Path) -> None:
    ours = load_classifier(RESNET, DEVICE)

    def walk(attack: type, *ladder, images, labels):
        return torch.cat(
            [walk_one(attack, *ladder, *one) for one in zip(images.split(1), labels.split(1), strict=True)]
        )

    def walk_one(attack: type, rung: int, step: float, leap: int, images, labels):
        """As in the paper: up by leaps until the attack succeeds, then down by steps until it fails."""
        least = None
        while rung:
            rival = attack(STOCK, device=DEVICE, eps=rung * step)
            # In float32 a confident picture's cross-entropy saturates, and the peer would need more noise.
            rival.lossfn = lambda logits, labels: cross_entropy(logits.double(), labels)
            attacked = rival(images, labels)
            if STOCK(attacked).argmax(1) != labels:
                least, rung = attacked, rung - 1
            elif least is None:
                rung += leap
            else:
                break
        return least

    for name, batch, *ladder in (
        ("fgsm", 1, torchattack.FGSM, 400, 0.025 / 255, 200),
        ("mim", 4, torchattack.MIFGSM, 18, 0.001, 54),
    ):
        attacks = {
            "ours": lambda x, y, name=name: perturb(ours, x, name, labels=y, eight_bit=False).images,
            "the walk": lambda x, y, ladder=ladder: walk(*ladder, images=x, labels=y),
        }
        race(
            f"The least {name.upper()} noise", "20", attacks, nips_pictures(data, 3 * batch, first=112), batch
        )
