"""The papers' three data sets, read from the folder that `--data` names."""

import csv
import hashlib
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from captcha_server.errors import CaptchaError, first_line


@dataclass(frozen=True)
class Split:
    pixels: Tensor
    """Shaped (pictures, channels, height, width), in 8 bits."""
    labels: Tensor


@dataclass(frozen=True)
class Dataset:
    name: str
    digest: str
    train: Split
    test: Split


def read_mnist(folder: Path) -> Dataset:
    path = folder / "mnist.npz"
    with _reading(path, "the arrays train_x, train_y, test_x and test_y"), np.load(path) as arrays:
        train, test = (
            _shuffled(arrays[f"{split}_x"].reshape(-1, 28, 28, 1), arrays[f"{split}_y"])
            for split in ("train", "test")
        )
    return Dataset("mnist", _digest(path), train, test)


def read_cifar10(folder: Path) -> Dataset:
    path = folder / "cifar10.tar.xz"
    found: dict[str, dict[tuple[str, str], np.ndarray]] = {"train": {}, "test": {}}
    with _reading(path, "train/CLASS/*.jpg and test/CLASS/*.jpg"), tarfile.open(path, "r|*") as archive:
        for member in archive:
            if (file := archive.extractfile(member)) and member.name.lower().endswith((".jpg", ".png")):
                *_, split, label, name = PurePosixPath(member.name).parts
                found[split][label, name] = np.asarray(Image.open(file).convert("RGB"))
        classes = sorted({label for label, _ in found["train"]})
        train, test = (
            _shuffled(
                np.stack([pictures[key] for key in sorted(pictures)]),
                np.array([classes.index(label) for label, _ in sorted(pictures)]),
            )
            for pictures in found.values()
        )
    return Dataset("cifar10", _digest(path), train, test)


def list_nips2017(folder: Path) -> dict[Path, int]:
    """Each picture that is present, in the order of the set's own list, with its ImageNet index."""
    folder = folder / "nips2017" if (folder / "nips2017").is_dir() else folder
    listing = folder / "images.csv"
    with _reading(listing, "the columns ImageId and TrueLabel"), listing.open(encoding="utf-8-sig") as file:
        listed = {
            folder / "images" / f"{row['ImageId']}.png": int(row["TrueLabel"]) - 1
            for row in csv.DictReader(file)
            if any(row.values())
        }
    present = {path: label for path, label in listed.items() if path.is_file()}
    if not present:
        raise CaptchaError(f"{folder / 'images'} has none of the pictures that images.csv lists.")
    return present


def _shuffled(pixels: np.ndarray, labels: np.ndarray) -> Split:
    """One fixed order, so that the first few pictures are a fair sample."""
    order = np.random.default_rng(0).permutation(len(labels))
    return Split(torch.from_numpy(pixels[order]).permute(0, 3, 1, 2), torch.from_numpy(labels[order]).long())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


@contextmanager
def _reading(path: Path, contents: str) -> Iterator[None]:
    if not path.is_file():
        raise CaptchaError(f"{path} does not exist. It should hold {contents}.")
    try:
        yield
    except (
        KeyError,
        ValueError,
        TypeError,
        EOFError,
        csv.Error,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise CaptchaError(f"{path} should hold {contents}: {first_line(error)}") from error
