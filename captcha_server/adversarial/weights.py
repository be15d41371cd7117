"""Finding a model's files, in a local folder or on the model hub."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from captcha_server.errors import CaptchaError, first_line


def model_folder(model: str, filenames: Sequence[str], models_dir: Path | None) -> Path:
    """For libraries that load several of a model's files themselves."""
    files = [model_file(model, filename, models_dir) for filename in filenames]
    return files[0].parent


def model_file(model: str, filename: str, models_dir: Path | None) -> Path:
    """One file of a model. Once it is cached the hub is not asked again, so restarts need no network."""
    if models_dir or Path(model).is_absolute():
        path = Path(models_dir or "", model, filename)
        if not path.is_file():
            raise CaptchaError(f"The model {model} needs the file {path}, which does not exist.")
        return path
    try:
        cached = try_to_load_from_cache(model, filename)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, filename))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = first_line(error)
        raise CaptchaError(f"Cannot download {filename} of the model {model}: {cause}") from error
