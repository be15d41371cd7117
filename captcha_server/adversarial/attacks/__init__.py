"""The table of attacks. Flags, forms and the list in the docs follow from it.

To add an attack, write a file like `mim.py` and import its settings class here. The web process reads this
table and must not load PyTorch, so each file names its heavy imports in `__lazy_modules__`. That is the
spelling of `lazy import` which Python 3.12 can parse.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from captcha_server.adversarial.attacks.cw import Cw as Cw
from captcha_server.adversarial.attacks.decoy import Decoy as Decoy
from captcha_server.adversarial.attacks.fgsm import Fgsm as Fgsm
from captcha_server.adversarial.attacks.greedy import Greedy as Greedy
from captcha_server.adversarial.attacks.ifgsm import Ifgsm as Ifgsm
from captcha_server.adversarial.attacks.jsma import Jsma as Jsma
from captcha_server.adversarial.attacks.lbfgs import Lbfgs as Lbfgs
from captcha_server.adversarial.attacks.mim import Mim as Mim
from captcha_server.adversarial.attacks.settings import Attack as Attack
from captcha_server.adversarial.attacks.settings import Steps


class Minimal(Attack, frozen=True):
    """Seeks the least noise itself, with shaping and 8-bit rounding inside its loop."""

    # It has no function here because it takes no budget. It is in least/minimal.py.
    steps: Steps = 40


ATTACKS = {kind.__name__.lower(): kind for kind in Attack.__subclasses__()}

if TYPE_CHECKING:
    from torch import Tensor

    AnyAttack = Attack
else:  # msgspec tells stored attacks apart only within a union.
    AnyAttack = reduce(operator.or_, ATTACKS.values())


def bind(attack: Attack) -> "Callable[..., Tensor]":
    """The attack's function, with its settings filled in."""
    return partial(type(attack).function, **asdict(attack))
