"""Pretrained timm and transformers models behind one face: pixels in, a unit feature vector out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn
from torch.nn.functional import normalize

from captcha_server.adversarial.tensors import Images
from captcha_server.adversarial.weights import model_file, weights_name
from captcha_server.errors import CaptchaError, first_line


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model: Any = model
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Images) -> Tensor:
        pooled, tokens = self.encode(self.standardised(images))
        # A transformer's patch tokens carry the local evidence that its class token can leave out.
        parts = [pooled, tokens.mean(1)] if tokens.dim() == 3 else [pooled]
        return normalize(torch.cat([normalize(part.flatten(1).float()) for part in parts], dim=1))

    def standardised(self, images: Images) -> Tensor:
        return ((images - self.mean) / self.std).to(self.mean.dtype, memory_format=torch.channels_last)

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled features, and the tokens or feature map that they come from."""
        raise NotImplementedError


class TimmBackbone(Backbone):
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.model.forward_features(pixels)
        return self.model.forward_head(tokens, pre_logits=True), tokens


class TransformersBackbone(Backbone):
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixels, interpolate_pos_encoding=True)
        tokens = output.last_hidden_state
        return tokens[:, 0] if output.pooler_output is None else output.pooler_output, tokens


def load_backbone(name: str, side: int, models_dir: Path | None = None) -> Backbone:
    """Load a model for pictures of `side` pixels. Only safetensors are read, so no model can run code."""
    config_file = model_file(name, "config.json", models_dir)
    weights = model_file(name, weights_name(name), models_dir)
    try:
        config = json.loads(config_file.read_bytes())
        if "pretrained_cfg" in config:
            backbone = _load_timm(config, weights, side)
        else:
            preprocessor = model_file(name, "preprocessor_config.json", models_dir)
            backbone = _load_transformers(weights.parent, json.loads(preprocessor.read_bytes()))
        backbone.eval().requires_grad_(False)(torch.zeros(1, 3, side, side))
    except CaptchaError:
        raise
    except Exception as error:  # Each architecture has its own way to refuse a file or a size.
        cause = first_line(error)
        raise CaptchaError(f"The model {name} does not run on pictures of {side} px: {cause}") from error
    return backbone


def _load_timm(config: dict[str, Any], weights: Path, side: int) -> Backbone:
    arguments = {"num_classes": config["num_classes"], **config.get("model_args", {})}
    if is_clip := weights.name.startswith("open_clip"):
        arguments["act_layer"] = "quick_gelu"
    model: Any = timm.create_model(config["architecture"], **arguments)
    model.load_state_dict(checkpoint_filter_fn(load_file(weights), model) if is_clip else load_file(weights))
    if isinstance(model, VisionTransformer):
        model.set_input_size(img_size=(side, side))
    return TimmBackbone(model, config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"])


def _load_transformers(folder: Path, preprocessor: dict[str, Any]) -> Backbone:
    import transformers  # Seconds of start-up that a recipe of timm models need not pay.

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if any(key.startswith("pooler.") for key in report["missing_keys"]):
        model.pooler = None  # A classifier's checkpoint has no pooler, and a random one is of no use.
    vision = getattr(model, "vision_model", model)
    return TransformersBackbone(vision, preprocessor["image_mean"], preprocessor["image_std"])
