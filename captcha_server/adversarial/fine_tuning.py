"""Small networks that are fine-tuned to tell which of a scene's two objects is in front.

An install crafts against networks of its own, and the audit trains others as a bot's author would.
"""

import io
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from captcha_server.adversarial.backbones import load_backbone
from captcha_server.adversarial.compression import compressed
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import Images, to_images
from captcha_server.recipes.schema import split_model
from captcha_server.scenes.bank import CutOutBank
from captcha_server.scenes.composing import compose

BATCH = 32
_WARM_UP = 0.05
_MOST_GRAIN = 8 / 255
_LEARNING_RATES = {
    "convnext_(atto|femto|pico)": 6e-4,
    "convnext": 3e-4,
    "vit_tiny": 2.5e-4,
    "vit|dino|siglip": 1.5e-4,
}
_BATCH_NORM_RATE = 1.5e-3

Examples = Callable[[int], tuple[Images, Tensor]]
"""Gives so many pictures, and for each the numbers of the objects in front and behind."""


class OrderNetwork(nn.Module):
    """A pretrained backbone with a score for each object to be in front, and another for it to be behind."""

    def __init__(self, model: str, objects: int, models_dir: Path | None = None) -> None:
        super().__init__()
        self.name, self.side = split_model(model)
        self.backbone = load_backbone(self.name, self.side, models_dir)
        width = self.backbone.encode(torch.zeros(1, 3, self.side, self.side))[0].numel()
        self.head = nn.Linear(width, 2 * objects).requires_grad_(False)

    def forward(self, images: Images) -> Tensor:
        """Shaped [pictures, 2, objects]."""
        if images.shape[-1] != self.side:
            images = interpolate(images, self.side, mode="bilinear", antialias=not images.requires_grad)
        pooled = self.backbone.encode(self.backbone.standardised(images))[0]
        scores: Tensor = self.head(pooled.flatten(1).float())
        return scores.view(len(images), 2, -1)

    def frontness(self, images: Images) -> Tensor:
        """For each picture and object, the log odds that the object is in front rather than behind."""
        front, behind = self(images).unbind(1)
        odds: Tensor = front - behind
        return odds

    def freeze(self, device: torch.device, branch_gradient: float = 1, *, rough: bool = False) -> None:
        """Move to the device, and give up training for quick scores and gradients."""
        self.backbone = Network(self.backbone, self.side, device, branch_gradient, rough).backbone
        self.head.to(device)


class Training:
    """One run of fine-tuning, a step at a time, so that other work can come between."""

    def __init__(self, network: OrderNetwork, examples: Examples, count: int, device: torch.device) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._examples, self._count, self._seen, self._device = examples, count, 0, device
        self._optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        rates = (rate for family, rate in _LEARNING_RATES.items() if re.search(family, network.name))
        self._rate = next(rates, _BATCH_NORM_RATE)
        network.train().requires_grad_(True)

    @property
    def share_done(self) -> float:
        return min(1, self._seen / self._count)

    @torch.enable_grad()
    def step(self) -> None:
        images, pairs = self._examples(BATCH)
        done = self.share_done
        self._optimiser.param_groups[0]["lr"] = self._rate * min(0.01 + done / _WARM_UP, 1 - done)
        self._optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self._device.type == "cuda"):
            loss = cross_entropy(self.network(images).mT, pairs.to(self._device))
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2)
        self._optimiser.step()
        self._seen += BATCH

    def weights(self) -> dict[str, Tensor]:
        return {name: value.detach().cpu().contiguous() for name, value in self.network.state_dict().items()}


def roughened(images: Images) -> Images:
    """With grain and JPEG artefacts, which anyone would add who knew that tiles are noisy."""
    grain = torch.randn_like(images[:, :1]) * torch.rand_like(images[:, :1, :1, :1]) * _MOST_GRAIN
    return compressed((images + grain).clamp(0, 1), torch.full((len(images),), 80, device=images.device))


def rough_scenes(bank: CutOutBank, side: int) -> Examples:
    """New scenes, each with its swapped twin, which shows just what the order changes."""

    def examples(count: int) -> tuple[Images, Tensor]:
        pairs = bank.random_pairs(count // 2)
        scenes = compose(bank.cut_outs, pairs, bank.generator, -(-side // 16) * 16)  # JPEG's blocks.
        return roughened(torch.cat([scenes.images, scenes.swapped])), torch.cat([pairs, pairs.flip(1)])

    return examples


def with_some(finished: Examples, fresh: Examples) -> Examples:
    """New scenes, with a quarter of finished tiles among them."""

    def examples(count: int) -> tuple[Images, Tensor]:
        (scenes, pairs), (tiles, labels) = fresh(count - count // 4), finished(count // 4)
        tiles = interpolate(tiles, scenes.shape[-1], mode="bilinear", antialias=True)
        return torch.cat([scenes, tiles]), torch.cat([pairs, labels])

    return examples


def finished_tiles(labelled: Sequence[tuple[bytes, int, int]], device: torch.device) -> Examples:
    """Random draws from encoded tiles, each with its objects in front and behind. Half are mirrored."""

    def examples(count: int) -> tuple[Images, Tensor]:
        drawn = random.choices(labelled, k=count)
        images = to_images([Image.open(io.BytesIO(jpeg)) for jpeg, *_ in drawn], device)
        images[: count // 2] = images[: count // 2].flip(3)
        return images, torch.tensor([pair for _, *pair in drawn])

    return examples
