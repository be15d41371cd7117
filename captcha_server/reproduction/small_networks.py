"""The two networks of Luo et al., Table 1. They are trained on first use and cached."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from captcha_server.adversarial.filters import to_yuv
from captcha_server.adversarial.tensors import Images
from captcha_server.adversarial.tuning import fold_batch_norm
from captcha_server.reproduction.datasets import Dataset, Split, read_cifar10, read_mnist

_BATCH = 128

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Design:
    filters: int
    hidden: int
    epochs: int
    mirrored: bool


DESIGNS = {
    "mnist": _Design(filters=32, hidden=128, epochs=2, mirrored=False),
    "cifar10": _Design(filters=64, hidden=512, epochs=6, mirrored=True),
}


class SmallNetwork(nn.Module):
    """Batch norm only hastens training. Folding it afterwards leaves the paper's layers."""

    def __init__(self, dataset: Dataset, yuv: bool) -> None:
        super().__init__()
        design, (_, channels, side, _) = DESIGNS[dataset.name], dataset.train.pixels.shape
        self.yuv, self.layers = yuv, nn.Sequential()
        for filters in (design.filters, 2 * design.filters):
            for inputs in (channels, filters):
                self.layers.extend([nn.Conv2d(inputs, filters, 3), nn.BatchNorm2d(filters), nn.ReLU(True)])
            self.layers.append(nn.MaxPool2d(2))
            channels, side = filters, (side - 4) // 2
        self.layers.extend([nn.Flatten(), nn.Linear(channels * side**2, design.hidden), nn.ReLU(True)])
        self.layers.append(nn.Linear(design.hidden, 10))

    def forward(self, images: Images) -> Tensor:
        centred = to_yuv(images - 0.5) if self.yuv else images - 0.5
        logits: Tensor = self.layers(centred.contiguous(memory_format=torch.channels_last))
        return logits


@dataclass(frozen=True)
class Trained:
    network: SmallNetwork
    device: torch.device
    weights: Path
    test: Split
    right: Tensor
    """Which test pictures the network gets right."""

    @property
    def accuracy(self) -> float:
        return self.right.float().mean().item()


def paper_networks(data: Path, cache: Path, device: torch.device, epochs: int | None) -> dict[str, Trained]:
    mnist, cifar10 = read_mnist(data), read_cifar10(data)
    return {
        name: _trained(dataset, cache, device, yuv=name.endswith("yuv"), epochs=epochs)
        for name, dataset in (("mnist", mnist), ("cifar10", cifar10), ("cifar10-yuv", cifar10))
    }


def _trained(
    dataset: Dataset, cache: Path, device: torch.device, *, yuv: bool, epochs: int | None
) -> Trained:
    epochs = epochs or DESIGNS[dataset.name].epochs
    weights = cache / f"{dataset.name}-{'yuv' if yuv else 'rgb'}-{epochs}-{dataset.digest}.safetensors"
    torch.manual_seed(0)
    network = SmallNetwork(dataset, yuv).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not weights.exists():
        log.info("Training %s. An interrupted run resumes at its last epoch.", weights)
        cache.mkdir(parents=True, exist_ok=True)
        checkpoint, partial = weights.with_suffix(".checkpoint"), weights.with_suffix(".partial")
        _train(network, dataset, epochs, checkpoint, device)
        save_file({name: value.contiguous() for name, value in network.state_dict().items()}, partial)
        partial.replace(weights)
        checkpoint.unlink()
    network.load_state_dict(load_file(weights))
    fold_batch_norm(network.eval().requires_grad_(False), dataset.test.pixels[:1].to(device) / 255)
    guesses = [
        network(pixels.to(device) / 255).argmax(1).cpu() for pixels in dataset.test.pixels.split(_BATCH)
    ]
    return Trained(network, device, weights, dataset.test, torch.cat(guesses) == dataset.test.labels)


def _train(network: nn.Module, dataset: Dataset, epochs: int, checkpoint: Path, device: torch.device) -> None:
    pixels, labels = dataset.train.pixels.to(device), dataset.train.labels.to(device)
    batches = -(-len(labels) // _BATCH)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.08, total_steps=epochs * batches, pct_start=0.2, anneal_strategy="linear"
    )
    parts: list[Any] = [network, optimiser, schedule]
    if checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint, device, weights_only=True), strict=True):
            part.load_state_dict(state)
    with tqdm(total=epochs * batches, initial=schedule.last_epoch, unit="batch", desc="Training") as progress:
        for epoch in range(schedule.last_epoch // batches, epochs):
            torch.manual_seed(epoch)
            for batch in torch.randperm(len(labels)).split(_BATCH):
                images = pixels[batch] / 255
                if DESIGNS[dataset.name].mirrored:
                    images[epoch % 2 :: 2] = images[epoch % 2 :: 2].flip(-1)
                optimiser.zero_grad()
                cross_entropy(network(images), labels[batch]).backward()
                optimiser.step()
                schedule.step()
                progress.update()
            torch.save([part.state_dict() for part in parts], partial := checkpoint.with_suffix(".partial"))
            partial.replace(checkpoint)
