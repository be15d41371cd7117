"""A backbone made ready to be a surrogate or a judge."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from captcha_server.adversarial.backbones import Backbone, load_backbone
from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.tensors import Images
from captcha_server.adversarial.tuning import tune
from captcha_server.recipes.schema import split_model

# A block's `drop_path` ends its residual branch, and is idle outside training. SigLIP's blocks have none.
_BRANCH_END = re.compile(r"\.drop_path[12]?$|\.layers\.\d+\.(self_attn\.out_proj|mlp)$")


class Network:
    def __init__(
        self,
        backbone: Backbone,
        side: int,
        device: torch.device,
        branch_gradient: float = 1,
        rough: bool = False,
    ) -> None:
        self.side = side
        self.is_convolutional = backbone.encode(torch.zeros(1, 3, side, side))[1].dim() == 4
        self.backbone = tune(backbone, side, device, rough=rough)
        if branch_gradient < 1:
            _damp_residual_branches(self.backbone, branch_gradient)

    @classmethod
    def load(
        cls,
        model: str,
        device: torch.device,
        models_dir: Path | None = None,
        branch_gradient: float = 1,
        rough: bool = False,
        release: Callable[[], object] = lambda: None,
    ) -> Self:
        """Load NAME or NAME@PIXELS. If it does not fit in memory, call `release` and try once more."""
        name, side = split_model(model)
        return Batcher(f"The model {name}", release=release).run(
            lambda: cls(load_backbone(name, side, models_dir), side, device, branch_gradient, rough)
        )

    def features(self, images: Images) -> Tensor:
        """A unit vector for each picture."""
        if images.shape[-2:] != (self.side, self.side):
            images = interpolate(images, self.side, mode="bilinear")
        features: Tensor = self.backbone(images)
        return features

    def embedding(self, images: Images) -> Tensor:
        """The pooled features as the model's own users take them, which is how a solver would."""
        pixels = self.backbone.standardised(interpolate(images, self.side, mode="bicubic").clamp(0, 1))
        return normalize(self.backbone.encode(pixels)[0].flatten(1).float())


def _damp_residual_branches(model: nn.Module, share: float) -> None:
    """The skip gradient method: gradients that favour the shortcuts carry over to other models better."""

    def damp(_: nn.Module, inputs: object, branch: Tensor) -> None:
        if branch.requires_grad:
            branch.register_hook(lambda gradient: gradient * share)

    for name, module in model.named_modules():
        if _BRANCH_END.search(name):
            module.register_forward_hook(damp)
