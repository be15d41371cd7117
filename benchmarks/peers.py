"""The attack libraries, with a model and pictures as their documentation gives them."""

import sys
from pathlib import Path
from unittest.mock import Mock

import timm
import torch
from PIL import Image
from torchvision.transforms import Normalize

from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.tensors import to_images
from captcha_server.reproduction.datasets import list_nips2017

RESNET = "resnet50.a1_in1k"
DEVICE = choose_device("auto")


def adv_lib():
    sys.modules["visdom"] = Mock()
    from adv_lib import attacks

    return attacks


def stock_model(name: str = RESNET) -> torch.nn.Module:
    model = timm.create_model(name, pretrained=True)
    normalise = Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return torch.nn.Sequential(normalise, model).eval().requires_grad_(False).to(DEVICE)


def nips_pictures(data: Path, count: int, first: int = 0) -> torch.Tensor:
    paths = list(list_nips2017(data))[first : first + count]
    return to_images(
        [Image.open(path).resize((224, 224), Image.Resampling.BICUBIC) for path in paths], DEVICE
    )
