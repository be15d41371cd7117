"""Play exported challenges with off-the-shelf models that the default recipe never saw.

usage: python -m benchmarks.solvers EXPORT EXAMPLES

EXPORT is what `captcha-server export` wrote. EXAMPLES holds CATEGORY/pictures that are not in the corpus.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn.functional import interpolate, normalize
from transformers import AutoModel

from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.filters import blur
from captcha_server.adversarial.tensors import to_images
from captcha_server.corpus.framing import frame_file

CPU = torch.device("cpu")
Encoder = Callable[[torch.Tensor], torch.Tensor]


def encoders() -> dict[str, Encoder]:
    """Stock models, loaded without the engine so that a fault in it cannot flatter the result."""
    vit = AutoModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False)
    siglip = AutoModel.from_pretrained("google/siglip-base-patch16-224").vision_model
    efficientnet = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(efficientnet.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return {
        "ViT-B/16": lambda images: vit(2 * images - 1).last_hidden_state[:, 0],
        "EfficientNet-B0": lambda images: efficientnet((images - mean) / std),
        "SigLIP-B/16": lambda images: siglip(2 * images - 1).pooler_output,
    }


@torch.inference_mode()
def features(encoder: Encoder, images: torch.Tensor) -> torch.Tensor:
    return normalize(
        torch.cat([encoder(interpolate(part, 224, mode="bicubic")) for part in images.split(16)])
    )


def pass_rate(similarity: torch.Tensor, questions: np.ndarray, grids: np.ndarray, truth: np.ndarray) -> float:
    """The best of two scores and two cuts: at the grid's widest gap, or at the question's median."""
    rates = []
    for scores in (similarity.numpy(), (30 * similarity).log_softmax(1).numpy()):
        shown = scores[grids, questions[:, None]]
        ranked = np.sort(shown)
        gap = ranked[np.arange(len(ranked)), np.diff(ranked).argmax(1)]
        medians = {q: np.median(scores[np.unique(grids[questions == q]), q]) for q in set(questions)}
        for cut in (gap, np.array([medians[question] for question in questions])):
            rates.append(((shown > cut[:, None]) == truth).all(1).mean())
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("examples", type=Path)
    arguments = parser.parse_args()
    challenges = [
        json.loads(line) for line in (arguments.export / "challenges.jsonl").read_text().splitlines()
    ]
    names = sorted({tile for challenge in challenges for tile in challenge["tiles"]})
    tiles = to_images([Image.open(arguments.export / name) for name in names], CPU)
    clean = to_images(
        [Image.open(arguments.export / "clean" / f"{Path(name).stem}.png") for name in names], CPU
    )
    examples = {
        folder.name: to_images([frame_file(file.read_bytes()) for file in folder.iterdir()], CPU)
        for folder in sorted(arguments.examples.iterdir())
    }
    questions = np.array([list(examples).index(challenge["category"]) for challenge in challenges])
    grids = np.array([[names.index(tile) for tile in challenge["tiles"]] for challenge in challenges])
    truth = np.array([np.isin(range(9), challenge["answer"]) for challenge in challenges])

    print(f"{len(challenges)} challenges, {len(set(questions))} questions, {len(names)} tiles")
    print(
        f"clarity: median {clarity(clean, tiles).median():.1f} dB, least {clarity(clean, tiles).min():.1f} dB"
    )
    print(f"colour noise: median {colour_noise(clean, tiles).median():.1f}")
    conditions = {"clean": clean, "as served": tiles, "blurred first": blur(tiles, 1.5)}
    for model, encoder in encoders().items():
        means = normalize(torch.stack([features(encoder, images).mean(0) for images in examples.values()]))
        for condition, images in conditions.items():
            rate = pass_rate(features(encoder, images) @ means.T, questions, grids, truth)
            print(f"{model:16} {condition:14} passes {rate:.1%}")


if __name__ == "__main__":
    main()
