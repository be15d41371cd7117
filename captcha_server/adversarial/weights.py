"""Finding a model's files, in a local folder or on the model hub."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from captcha_server.errors import CaptchaError, first_line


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
    found = partial(_on_disk, model, models_dir=models_dir)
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
    return _download(model, filename)


def _local_path(model: str, filename: str, models_dir: Path | None) -> Path | None:
    """None for a model that comes from the hub."""
    return Path(models_dir or "", model, filename) if models_dir or Path(model).is_absolute() else None


def _on_disk(model: str, filename: str, models_dir: Path | None) -> Path | None:
    if path := _local_path(model, filename, models_dir):
        return path if path.is_file() else None
    try:
        cached = try_to_load_from_cache(model, filename)
    except (OSError, ValueError):  # A malformed name or an unreadable cache: downloading names the cause.
        return None
    return Path(cached) if isinstance(cached, str) else None


def _download(model: str, filename: str, folder: Path | None = None) -> Path:
    try:
        return Path(hf_hub_download(model, filename, local_dir=folder))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = first_line(error)
        raise CaptchaError(f"Cannot download {filename} of the model {model}: {cause}") from error
