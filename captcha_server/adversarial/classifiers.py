"""A pretrained timm model as a classifier of pictures of any size."""

import difflib
import json
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data.config import resolve_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn
from torchvision.transforms import Compose
from torchvision.transforms.functional import to_tensor

from captcha_server.adversarial import kernels
from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.filters import luma
from captcha_server.adversarial.frozen_layers import pack_exactly
from captcha_server.adversarial.tensors import Images, rounded, straight_through, to_pictures
from captcha_server.adversarial.tuning import freeze
from captcha_server.adversarial.weights import model_file
from captcha_server.errors import CaptchaError, first_line

_MODES = {1: "L", 3: "RGB"}


class Classifier(nn.Module):
    """A picture of the model's own size goes in as it is. Any other goes through timm's transform."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        config = resolve_data_config(model=model)
        channels, height, width = config["input_size"]
        if channels not in _MODES:
            raise ValueError(f"it takes {channels} channels, and a picture has 1 or 3")
        self.model, self.names, self.size, self.mode = model, names, (height, width), _MODES[channels]
        self.register_buffer("mean", torch.tensor(config["mean"]).float().view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(config["std"]).float().view(1, -1, 1, 1))
        self._crops = config["crop_pct"] != 1
        self._transform = create_transform(**config)
        self._frame_picture = Compose(self._transform.transforms[:-2])
        self._frame_tensor = _tensor_framing(config)

    def forward(self, images: Images) -> Tensor:
        return self.as_is(images) if images.shape[-2:] == self.size else self.transformed(images)

    def as_is(self, images: Images) -> Tensor:
        """The logits with no resizing or cropping."""
        if self.mode == "L":
            images = self._as_loaded(images, luma(images), Compose([]))
        return self._logits(images)

    def transformed(self, images: Images) -> Tensor:
        """The logits after timm's resize and crop."""
        # The mean is taken off so that a border, which timm fills with it, can be zeros.
        centred = (luma(images) if self.mode == "L" else images) - self.mean
        smooth = self._frame_tensor(centred) + self.mean
        return self._logits(self._as_loaded(images, smooth, self._frame_picture))

    def is_ambiguous(self, images: Images) -> bool:
        """Whether the model can take these pictures as they are, although timm's transform changes them."""
        return images.shape[-2:] == self.size and self._crops

    @torch.no_grad()
    def class_of_file(self, path: Path, *, as_is: bool = False) -> int:
        """Classify a file through timm's own transform, or with `as_is` through its normalisation alone."""
        steps = self._transform.transforms
        with Image.open(path) as picture:
            pixels = Compose(steps[-2:] if as_is else steps)(picture.convert(self.mode))
        return int(self.model(pixels[None].to(self.mean.device, memory_format=torch.channels_last)).argmax())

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

    def _as_loaded(self, images: Images, smooth: Images, frame: Compose) -> Images:
        """`smooth`, but with Pillow's values if the pictures are in 8 bits.

        Pillow converts and resizes a saved picture, and its rounding is as large as the least noise.
        """
        if not torch.allclose(images, rounded(images), rtol=0, atol=1e-6):
            return smooth
        loaded = [to_tensor(frame(picture.convert(self.mode))) for picture in to_pictures(images.detach())]
        return straight_through(smooth, torch.stack(loaded).to(images.device))

    def _logits(self, images: Images) -> Tensor:
        pixels = ((images - self.mean) / self.std).to(self.mean.dtype, memory_format=torch.channels_last)
        logits: Tensor = self.model(pixels)
        return logits


class EitherWay(nn.Module):
    """Logits shaped (picture, view, class), for pictures that a program may or may not transform."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.eval()

    def forward(self, images: Images) -> Tensor:
        return torch.stack([self.classifier.transformed(images), self.classifier.as_is(images)], dim=1)


def load_classifier(name: str, device: torch.device, models_dir: Path | None = None) -> Classifier:
    """`name` is a timm name such as resnet50, OWNER/NAME on the hub, or a folder's absolute path."""
    torch.backends.cudnn.allow_tf32 = False  # Its ten bits are coarser than the least noise.

    def load() -> Classifier:
        loaded = stock_classifier(name, models_dir)
        return freeze(loaded, max(loaded.size), device)

    classifier = Batcher(f"The model {name}").run(load)
    if kernels.are_available(device):
        pack_exactly(classifier)
    return classifier


def stock_classifier(name: str, models_dir: Path | None = None) -> Classifier:
    """The model as timm builds it, on the CPU. Only safetensors are read, so no model can run code."""
    name = name if "/" in name else hub_name(name)
    config_file = model_file(name, "config.json", models_dir)
    try:
        config = json.loads(config_file.read_bytes())
        if "pretrained_cfg" not in config or config["num_classes"] < 2:
            raise CaptchaError(f"The model {name} is not a timm classifier.")
        model = timm.create_model(f"local-dir:{config_file.parent}", num_classes=config["num_classes"])
        model.load_state_dict(load_file(model_file(name, "model.safetensors", models_dir)))
        classifier = Classifier(model, _class_names(config)).eval().requires_grad_(False)
        classifier.transformed(torch.zeros(1, 3, *classifier.size))
    except (CaptchaError, MemoryError):
        raise
    except Exception as error:  # Each architecture has its own way to refuse a file or a size.
        raise CaptchaError(f"The model {name} cannot be used: {first_line(error)}") from error
    return classifier


def hub_name(name: str) -> str:
    try:
        known = timm.get_pretrained_cfg(name.lower())
    except RuntimeError as error:  # A known architecture with an unknown tag.
        raise CaptchaError(f"timm has no pretrained model {name}.") from error
    if not (known and known.hf_hub_id):
        raise CaptchaError(f"timm has no pretrained model {name}.")
    return str(known.hf_hub_id)


def _tensor_framing(config: dict[str, Any]) -> Compose:
    """timm's resize and crop in a form that has a gradient. PyTorch has only two smooth interpolations."""
    interpolation = "bicubic" if config["interpolation"] in ("bicubic", "lanczos") else "bilinear"
    config = config | {"interpolation": interpolation}
    steps = create_transform(**config).transforms[:-2]
    if config["crop_mode"] == "border":
        steps[-1].fill = 0
    return Compose(steps)


def _class_names(config: dict[str, Any]) -> list[str]:
    indices = range(config["num_classes"])
    if names := config.get("label_names"):
        return [str(names[str(index) if isinstance(names, dict) else index]) for index in indices]
    if subset := infer_imagenet_subset(config):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index).split(",")[0] for index in indices]
    return [str(index) for index in indices]
