"""The install's own surrogates: small networks that it fine-tunes on scenes, and renews.

Anyone can run our generator and train a network on its scenes. Noise from stock models barely moves such a
network, but noise from others that were trained the same way does. The weights are files in the data folder.
"""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

lazy from safetensors.torch import load_file, save_file

from captcha_server.operations.staging import put_in_place, staging_folder
from captcha_server.recipes import Recipe
from captcha_server.scenes.names import OBJECTS
from captcha_server.settings import Settings
lazy from captcha_server.adversarial.fine_tuning import OrderNetwork, Training

SURROGATE, SOLVER = "surrogate", "solver"
"""The audit's fine-tuned solvers are kept beside the surrogates."""


class TunedFile(NamedTuple):
    model: str
    round: int
    """1 after the first training, and one more after each renewal."""
    path: Path

    def load(self, settings: Settings) -> OrderNetwork:
        network = OrderNetwork(self.model, len(OBJECTS), settings.models_dir)
        network.load_state_dict(load_file(self.path))
        return network


def newest_file(settings: Settings, role: str, model: str) -> TunedFile | None:
    folder, stem = _place(settings, role, model)
    files = (
        TunedFile(model, int(path.suffixes[-2][1:]), path) for path in folder.glob(f"{stem}.*.safetensors")
    )
    return max(files, default=None)


def save_round(settings: Settings, role: str, model: str, training: Training) -> None:
    earlier, (folder, stem) = newest_file(settings, role, model), _place(settings, role, model)
    folder.mkdir(mode=0o700, exist_ok=True)
    with staging_folder(folder) as staging:
        save_file(training.weights(), staged := staging / "weights")
        put_in_place(staged, folder / f"{stem}.{earlier.round + 1 if earlier else 1}.safetensors")
    if earlier:
        earlier.path.unlink(missing_ok=True)


def ready_surrogates(settings: Settings, recipe: Recipe) -> list[TunedFile]:
    """All of the recipe's own surrogates, or none until each has been trained."""
    files = [file for model in recipe.own_surrogates if (file := newest_file(settings, SURROGATE, model))]
    return files if len(files) == len(recipe.own_surrogates) else []


def tuning_round(settings: Settings, recipe: Recipe) -> int:
    """0 while the recipe has only stock surrogates."""
    return min((file.round for file in ready_surrogates(settings, recipe)), default=0)


def _place(settings: Settings, role: str, model: str) -> tuple[Path, str]:
    """A network's head has a row for each object, so one for another list of objects is of no use."""
    objects = zlib.crc32(" ".join(OBJECTS).encode())
    return settings.data_dir / "fine-tuned", f"{role}-{re.sub(r'\W', '_', model)[-80:]}-{objects:08x}"
