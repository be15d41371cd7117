"""Time one input gradient, stock against tuned. Weights are random, so this needs no download.

usage: python -m benchmarks.gradients [--device auto] [--batch 6]
"""

import argparse
import copy
import statistics
import time

import timm
import torch

from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.tensors import gradient
from captcha_server.adversarial.tuning import tune

MODELS = {"resnet50": 224, "convnext_tiny": 224, "vit_small_patch16_224": 224, "inception_v3": 299}


def milliseconds_a_picture(model: torch.nn.Module, images: torch.Tensor) -> float:
    started = time.perf_counter()
    gradient(model, images).sum().item()  # Reading the result waits for the device.
    return 1000 * (time.perf_counter() - started) / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=6)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    for name, side in MODELS.items():
        stock = timm.create_model(name).eval()
        tuned = tune(copy.deepcopy(stock), side, device)
        dtype = next(tuned.parameters()).dtype
        images = torch.rand(arguments.batch, 3, side, side, device=device)
        sides = (stock.to(device), images), (tuned, images.to(dtype, memory_format=torch.channels_last))
        _warm_up, *rounds = ([milliseconds_a_picture(*work) for work in sides] for _ in range(6))
        before, after = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:24} stock {before:7.3f} ms  tuned {after:7.3f} ms  {before / after:.1f}x  {dtype}")


if __name__ == "__main__":
    main()
