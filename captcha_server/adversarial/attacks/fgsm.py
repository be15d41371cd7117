__lazy_modules__ = ["captcha_server.adversarial.tensors"]

from captcha_server.adversarial.attacks.settings import Attack
from captcha_server.adversarial.tensors import Images, Noise, Objective, gradient


def fast_gradient_sign(objective: Objective, images: Images, epsilon: float) -> Noise:
    """Goodfellow et al.: one step along the gradient's sign."""
    return epsilon * gradient(objective, images).sign()


class Fgsm(Attack, frozen=True):
    """The fast gradient sign method of Goodfellow et al.: one step along the gradient's sign."""

    function = fast_gradient_sign
