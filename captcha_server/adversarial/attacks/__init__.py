"""Attacks that spend a budget. Each takes an objective, images and epsilon, and returns noise."""

from collections.abc import Callable

from captcha_server.adversarial.attacks.decoy import decoy_ascent
from captcha_server.adversarial.attacks.fgsm import fast_gradient_sign
from captcha_server.adversarial.attacks.mim import momentum_iterative
from captcha_server.adversarial.tensors import Noise
from captcha_server.recipes import Decoy, Fgsm, Mim

ATTACKS: dict[type, Callable[..., Noise]] = {
    Decoy: decoy_ascent,
    Fgsm: fast_gradient_sign,
    Mim: momentum_iterative,
}
