"""Classifiers small enough to attack thousands of times."""

import torch
from torch import nn


def linear_classifier(classes=2, side=12):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side**2, classes)).eval().requires_grad_(False)


def small_convnet():
    """Untrained, but scaled so that its logits are lifelike and differ from picture to picture."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 8 * 8, 5)
    )
    network.eval().requires_grad_(False)
    logits = network(pictures(64))
    network[-1].bias -= logits.mean(0)
    for parameter in network[-1].parameters():
        parameter *= 2 / logits.std(0).mean()
    return network


def pictures(count, side=12):
    """In 8 bits, and clear of black and white, so that no optimum is clipped."""
    return torch.randint(64, 192, (count, 3, side, side), generator=torch.Generator().manual_seed(1)) / 255
