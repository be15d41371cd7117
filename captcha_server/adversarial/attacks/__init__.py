"""Attacks that spend a budget. Each takes an objective, images and epsilon, and returns noise."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from captcha_server.adversarial.attacks.cw import carlini_wagner
from captcha_server.adversarial.attacks.decoy import decoy_ascent
from captcha_server.adversarial.attacks.fgsm import fast_gradient_sign
from captcha_server.adversarial.attacks.greedy import greedy_ascent
from captcha_server.adversarial.attacks.ifgsm import iterative_gradient_sign
from captcha_server.adversarial.attacks.jsma import saliency_map_attack
from captcha_server.adversarial.attacks.lbfgs import box_lbfgs
from captcha_server.adversarial.attacks.mim import momentum_iterative
from captcha_server.adversarial.tensors import Noise
from captcha_server.recipes.schema import Attack, Cw, Decoy, Fgsm, Greedy, Ifgsm, Jsma, Lbfgs, Mim

ATTACKS: dict[type, Callable[..., Noise]] = {
    Cw: carlini_wagner,
    Decoy: decoy_ascent,
    Fgsm: fast_gradient_sign,
    Greedy: greedy_ascent,
    Ifgsm: iterative_gradient_sign,
    Jsma: saliency_map_attack,
    Lbfgs: box_lbfgs,
    Mim: momentum_iterative,
}


def bind(attack: Attack) -> Callable[..., Noise]:
    """The attack's function, with its settings filled in."""
    return partial(ATTACKS[type(attack)], **asdict(attack))
