"""A pretrained timm model as a classifier of pictures of any size."""

import difflib
import json
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn
from torchvision.transforms import Compose

from captcha_server.adversarial import kernels
from captcha_server.adversarial.backbones import Backbone, load_backbone
from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.frozen_layers import pack_exactly
from captcha_server.adversarial.tensors import Images, rounded, straight_through, to_images, to_pictures
from captcha_server.adversarial.tuning import freeze
from captcha_server.adversarial.weights import model_file
from captcha_server.errors import CaptchaError


class Classifier(nn.Module):
    """A picture of the model's own size goes in as it is. Any other gets timm's resize and centre crop."""

    def __init__(self, backbone: Backbone, side: int, framing: Compose, names: list[str]) -> None:
        super().__init__()
        self.backbone, self.side, self.names, self._framing = backbone, side, names, framing

    def forward(self, images: Images) -> Tensor:
        if images.shape[-2:] != (self.side, self.side):
            images = self._framed(images)
        logits: Tensor = self.backbone.model(self.backbone.standardised(images))
        return logits

    def class_called(self, name: str) -> int:
        """A class's index, from its name in any letter case or from the index as text."""
        found = [
            index for index, own in enumerate(self.names) if name.casefold() in (own.casefold(), str(index))
        ]
        if len(found) > 1:
            raise CaptchaError(f"The classes {found} are all called {name}. Give one's index.")
        if not found:
            close = difflib.get_close_matches(name, self.names)
            hint = f"Close names: {', '.join(close)}" if close else f"Indices end at {len(self.names) - 1}"
            raise CaptchaError(f"The model has no class {name!r}. {hint}.")
        return found[0]

    def _framed(self, images: Images) -> Images:
        framed: Images = self._framing(images)
        if not torch.allclose(images, rounded(images), rtol=0, atol=1e-6):
            return framed
        # A saved picture is resized by Pillow, whose rounding is as large as the least noise.
        as_loaded = [self._framing(picture) for picture in to_pictures(images.detach())]
        return straight_through(framed, to_images(as_loaded, images.device))


def load_classifier(name: str, device: torch.device, models_dir: Path | None = None) -> Classifier:
    """`name` is a timm name such as resnet50, OWNER/NAME on the hub, or a folder's absolute path."""
    name = name if "/" in name else hub_name(name)
    config = json.loads(model_file(name, "config.json", models_dir).read_bytes())
    if "pretrained_cfg" not in config or config["num_classes"] < 2:
        raise CaptchaError(f"The model {name} is not a timm classifier.")
    given = config["pretrained_cfg"]
    side = given["input_size"][-1]
    options = {key: given[key] for key in ("interpolation", "crop_pct", "crop_mode") if key in given}
    framing = Compose(create_transform(side, normalize=False, **options).transforms[:-1])
    torch.backends.cudnn.allow_tf32 = False  # Its ten bits are coarser than the least noise.

    def load() -> Classifier:
        loaded = Classifier(load_backbone(name, side, models_dir), side, framing, _class_names(config))
        return freeze(loaded, side, device)

    classifier = Batcher(f"The model {name}").run(load)
    if kernels.are_available(device):
        pack_exactly(classifier)
    return classifier


def hub_name(name: str) -> str:
    try:
        known = timm.get_pretrained_cfg(name.lower())
    except RuntimeError as error:  # A known architecture with an unknown tag.
        raise CaptchaError(f"timm has no pretrained model {name}.") from error
    if not (known and known.hf_hub_id):
        raise CaptchaError(f"timm has no pretrained model {name}.")
    return str(known.hf_hub_id)


def _class_names(config: dict[str, Any]) -> list[str]:
    indices = range(config["num_classes"])
    if "label_names" in config:
        return [str(config["label_names"][index]) for index in indices]
    if subset := infer_imagenet_subset(config):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index).split(",")[0] for index in indices]
    return [str(index) for index in indices]
