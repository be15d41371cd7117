"""`minimal` against adv-lib's DDN, on the same pictures in one run, both judged after saving as PNG.

usage: python -m benchmarks.minimal NIPS2017 [--pictures 24] [--batch 4]
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.peers import DEVICE, RESNET, adv_lib, nips_pictures, stock_model
from captcha_server.adversarial.classifiers import load_classifier
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.tensors import l2, to_images, to_pictures
from captcha_server.reproduction.results import over_resamples, resamples


def through_png(images: torch.Tensor) -> torch.Tensor:
    files = [io.BytesIO() for _ in images]
    for picture, file in zip(to_pictures(images), files, strict=True):
        picture.save(file, "PNG")
    return to_images([Image.open(file) for file in files], images.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pictures", type=int, default=24)
    parser.add_argument("--batch", type=int, default=4)
    arguments = parser.parse_args()
    stock, ours, ddn = stock_model(), load_classifier(RESNET, DEVICE), adv_lib().ddn
    attacks = {
        "DDN": lambda images, labels: ddn(stock, images, labels),
        "minimal": lambda images, labels: perturb(ours, images, labels=labels).images,
    }
    pictures = nips_pictures(arguments.data, arguments.pictures)
    sizes, fooled, seconds = ({name: [] for name in attacks} for _ in range(3))
    for images in pictures.split(arguments.batch):
        labels = stock(images).argmax(1)
        for name, attack in attacks.items():
            started = time.perf_counter()
            saved = through_png(attack(images, labels))
            seconds[name].append(time.perf_counter() - started)
            sizes[name] += l2(saved - images).tolist()
            fooled[name] += (stock(saved).argmax(1) != labels).tolist()
    for name in attacks:
        median = over_resamples(np.median(np.array(sizes[name])[resamples(len(pictures))], axis=1))
        print(
            f"{name:8} fooled {sum(fooled[name])}/{len(pictures)}  median L2 {median.value:.4f} "
            f"({median.low:.4f} to {median.high:.4f})  {sum(seconds[name]) / len(pictures):.2f} s a picture"
        )
    times = np.divide(seconds["minimal"], seconds["DDN"])
    print(f"time ratio {np.median(times):.2f} ({times.min():.2f} to {times.max():.2f} over batches)")
    print(f"less noise on {np.less(sizes['minimal'], sizes['DDN']).sum()} of {len(pictures)}")


if __name__ == "__main__":
    main()
