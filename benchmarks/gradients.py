"""Gradients of the default surrogates' architectures, against torchattack's MI-FGSM.

usage: python -m benchmarks.gradients

It needs only the engine, and no download: the weights are random. Where torchattack is absent, the peer is
our own loop on the stock models.
"""

import copy
from importlib.util import find_spec

import timm
import torch
from torch.nn.functional import cross_entropy

from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.adversarial.attacks.mim import momentum_iterative
from captcha_server.adversarial.backbones import TimmBackbone
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.networks import Network

SIDES = {
    "convnext_tiny": 128,
    "vit_small_patch16_224": 176,
    "vit_small_patch14_dinov2": 168,
    "vit_base_patch16_siglip_224": 160,
}
STEPS, ROUNDS, EPSILON = 3, 3, 8 / 255


def times(name: str, side: int, device: torch.device, batch: int) -> dict[str, list[float]]:
    stock = timm.create_model(name, num_classes=1000, **({"img_size": side} if "vit" in name else {})).eval()
    ours = Network(TimmBackbone(copy.deepcopy(stock), [0.5] * 3, [0.5] * 3), side, device, rough=True)
    images, labels = torch.rand(batch, 3, side, side, device=device), torch.zeros(batch, device=device).long()
    stock.requires_grad_(False).to(device)

    def peer() -> torch.Tensor:
        if find_spec("torchattack"):
            from torchattack import MIFGSM

            return MIFGSM(stock, device=device, eps=EPSILON, steps=STEPS)(images, labels)
        return momentum_iterative(lambda x: cross_entropy(stock(x), labels), images, EPSILON, steps=STEPS)

    contenders = {  # Reading a result waits for the device.
        "ours": lambda _: (
            momentum_iterative(lambda x: ours.features(x)[:, 0], images, EPSILON, steps=STEPS).sum().item()
        ),
        "peer": lambda _: peer().sum().item(),
    }
    return {name: seconds[1:] for name, seconds in in_turns(contenders, range(1 + ROUNDS))[0].items()}


def gradients(_: object = None) -> None:
    device = choose_device("auto")
    batch = 6 if device.type == "cpu" else 256
    by_model = [times(name, side, device, batch) for name, side in SIDES.items()]
    ours, peer = (
        [*map(sum, zip(*(each[who] for each in by_model), strict=True))] for who in ("ours", "peer")
    )
    rates = [batch * STEPS * len(SIDES) / seconds for seconds in ours]
    print(f"  ours on {device}: {spread(rates, 0)} gradients a second")
    against = "torchattack" if find_spec("torchattack") else "the stock models"
    print_ratio(f"Gradients against {against}", peer, ours, "3, and 10,000 a second, on an H100")


if __name__ == "__main__":
    gradients()
