"""Finding a model's files, in a local folder or on the model hub."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from captcha_server.errors import CaptchaError, first_line

REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "timm/convnext_atto.d2_in1k": "435c0a8d02d5b872e90c8cde36887465982cb399",
    "timm/convnext_tiny.fb_in1k": "b43a6303c9fcf176d2d707478a128c2c91e93528",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/inception_resnet_v2.tf_in1k": "836b07d7d599da247de92f148c7a07fda18afced",
    "timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_base_patch32_clip_224.openai": "a6f597a30f7b82c51704746581f9a4e41421e878",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": "7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
}
"""The commit that each default model is pinned to, so that a change upstream cannot change a recipe."""

log = logging.getLogger(__name__)


def fetch_model(model: str, folder: Path | None = None, filenames: Sequence[str] = ()) -> Path:
    """Download a model into the hub's cache, or into a folder for CAPTCHA_MODELS_DIR. Returns where it is."""

    def fetch(filename: str) -> Path:
        if folder and not _on_disk(model, filename, folder):
            _download(model, filename, folder / model)
        return model_file(model, filename, folder)

    config = fetch("config.json")
    for filename in filenames or _needed_files(model, config):
        fetch(filename)
    return config.parent


def is_present(model: str, models_dir: Path | None) -> bool:
    """Whether a backbone would load without the network."""

    def found(filename: str) -> Path | None:
        path = _on_disk(model, filename, models_dir)
        return path if path or models_dir else _cached(model, filename, "main")

    return bool((config := found("config.json")) and all(map(found, _needed_files(model, config))))


def weights_name(model: str) -> str:
    """timm publishes OpenAI's CLIP models in OpenCLIP's layout."""
    return "open_clip_model.safetensors" if re.search(r"_clip_\d+\.openai$", model) else "model.safetensors"


def _needed_files(model: str, config_file: Path) -> list[str]:
    """What a backbone reads beside its configuration."""
    config = json.loads(config_file.read_bytes())
    return [
        weights_name(model),
        *([] if "pretrained_cfg" in config else ["preprocessor_config.json"]),
        *(["tokenizer.json"] if config.get("model_type") == "siglip" else []),
    ]


def model_folder(model: str, filenames: Sequence[str], models_dir: Path | None) -> Path:
    """For libraries that load several of a model's files themselves."""
    files = [model_file(model, filename, models_dir) for filename in filenames]
    return files[0].parent


def model_file(model: str, filename: str, models_dir: Path | None) -> Path:
    """One file of a model. Once it is cached the hub is not asked again, so restarts need no network."""
    if path := _on_disk(model, filename, models_dir):
        return path
    if path := _local_path(model, filename, models_dir):
        raise CaptchaError(f"The model {model} needs the file {path}, which does not exist.")
    try:
        return _download(model, filename)
    except CaptchaError as error:
        # A cache that was filled without a revision must still work on a machine with no network.
        if not (path := _cached(model, filename, "main")):
            raise
        log.warning("%s Using %s, which is not the pinned revision.", error, path)
        return path


def _local_path(model: str, filename: str, models_dir: Path | None) -> Path | None:
    """None for a model that comes from the hub."""
    return Path(models_dir or "", model, filename) if models_dir or Path(model).is_absolute() else None


def _on_disk(model: str, filename: str, models_dir: Path | None) -> Path | None:
    if path := _local_path(model, filename, models_dir):
        return path if path.is_file() else None
    return _cached(model, filename, REVISIONS.get(model, "main"))


def _cached(model: str, filename: str, revision: str) -> Path | None:
    try:
        cached = try_to_load_from_cache(model, filename, revision=revision)
    except (OSError, ValueError):  # A malformed name or an unreadable cache: downloading names the cause.
        return None
    return Path(cached) if isinstance(cached, str) else None


def _download(model: str, filename: str, folder: Path | None = None) -> Path:
    try:
        return Path(hf_hub_download(model, filename, revision=REVISIONS.get(model), local_dir=folder))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = first_line(error)
        raise CaptchaError(f"Cannot download {filename} of the model {model}: {cause}") from error
