"""`perturb` on files: reading them, attacking them in batches, and saving the results and a contact sheet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from captcha_server.adversarial.batching import Batcher, batch_size
from captcha_server.adversarial.classifiers import Classifier, EitherWay
from captcha_server.adversarial.distances import colour_noise, perceptual_distance
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.tensors import Images, each, l2, to_images, to_pictures
from captcha_server.decoding import decode_picture
from captcha_server.errors import CaptchaError, UnusableError

MAX_MEGAPIXELS = 25
SHEET_SIDE = 300
_BYTES_A_PIXEL = 4000  # About twice what ResNet-50 saves for its backward pass.
_GAP, _CAPTION = 6, 18

Cell = tuple[str, Image.Image]
"""A caption and a picture on a contact sheet."""


@dataclass(frozen=True)
class Report:
    picture: str
    fooled: bool
    before: str
    after: str
    l2: float
    largest_change: int
    perceptual_distance: float
    colour_noise: float
    saved: str | None

    def __str__(self) -> str:
        if not self.fooled:
            return f"{self.picture}: not fooled, still {self.before}. Nothing saved."
        return (
            f"{self.picture}: {self.before} -> {self.after}. L2 {self.l2:.3f}, largest change "
            f"{self.largest_change}/255, perceptual distance {self.perceptual_distance:.0f}, "
            f"colour noise {self.colour_noise:.2f}."
        )


def check_pictures(paths: Sequence[Path], out: Path) -> dict[Path, tuple[int, int]]:
    """Each picture's size. Everything that would fail or overwrite is refused before any work is done."""
    claimed: dict[str, Path] = {}
    inputs = {path.resolve() for path in paths}
    for path in paths:
        if (other := claimed.setdefault(path.stem.casefold(), path)).resolve() != path.resolve():
            raise CaptchaError(f"{other} and {path} would both be saved as {path.stem}.png.")
        if (result := _result_path(path, out)).resolve() in inputs:
            raise CaptchaError(f"Saving {result} would overwrite an original. Choose another --out.")
    return {path: _read(path).size for path in claimed.values()}


def perturb_files(
    classifier: Classifier,
    sizes: Mapping[Path, tuple[int, int]],
    out: Path,
    target: int | None,
    *,
    as_is: bool = False,
    **options: Any,
) -> Iterator[tuple[Report, list[Cell]]]:
    """A report on each picture, and its row of the sheet.

    A saved picture fools the model through timm's transform. One of the model's own size also fools it
    untransformed, or with `as_is` only untransformed.
    """
    out.mkdir(parents=True, exist_ok=True)

    def kind(path: Path) -> tuple[tuple[int, int], bool]:
        return sizes[path], classifier.mode == "L" and _is_grey(_read(path))

    for ((width, height), grey), paths in groupby(sizes, kind):
        own_size = (height, width) == classifier.size
        job = _Job(classifier, out, target, options, grey=grey, as_is=as_is and own_size)
        pixels = max(width * height, math.prod(classifier.size)) * (2 if own_size and not as_is else 1)
        planned = partial(_pictures_at_once, classifier.mean.device, pixels)
        for results in Batcher(f"One picture of {width}x{height} px", planned).map(job.run, list(paths)):
            yield from results


def sheet(rows: Sequence[Sequence[Cell]], side: int) -> Image.Image:
    """A contact sheet, with each picture fitted into a square of `side` pixels."""
    across, down = side + _GAP, side + _CAPTION + _GAP
    page = Image.new("RGB", (across * max(map(len, rows)) + _GAP, down * len(rows) + _GAP), "white")
    font = ImageFont.load_default(13)
    for row, cells in enumerate(rows):
        for column, (caption, picture) in enumerate(cells):
            cell = Image.new("RGB", (side, side + _CAPTION), "white")
            ImageDraw.Draw(cell).text((0, 1), caption, "black", font)
            cell.paste(_thumbnail(picture, side), (0, _CAPTION))
            page.paste(cell, (_GAP + column * across, _GAP + row * down))
    return page


@dataclass(frozen=True)
class _Job:
    """An attack on pictures of one size."""

    classifier: Classifier
    out: Path
    target: int | None
    options: Mapping[str, Any]
    grey: bool
    """Whether both the pictures and the model are grey. The results then have one channel."""
    as_is: bool

    def run(self, paths: Sequence[Path]) -> list[tuple[Report, list[Cell]]]:
        images = to_images([_read(path) for path in paths], self.classifier.mean.device)
        images = images[:, :1] if self.grey else images
        both = self.classifier.is_ambiguous(images) and not self.as_is
        targets = None if self.target is None else [self.target] * len(paths)
        outcome = perturb(
            EitherWay(self.classifier) if both else self.classifier, images, targets=targets, **self.options
        )
        return [
            self._save(path, images[row, None], outcome.images[row, None], int(outcome.before[row]), fooled)
            for row, (path, fooled) in enumerate(zip(paths, outcome.fooled.tolist(), strict=True))
        ]

    def _save(
        self, path: Path, clean: Images, attacked: Images, before: int, fooled: bool
    ) -> tuple[Report, list[Cell]]:
        saved, after = _result_path(path, self.out), before
        pictures = [to_pictures(shown)[0] for shown in (clean, attacked, _amplified(attacked - clean))]
        if fooled:  # Only the file's own verdict counts.
            pictures[1].save(saved)
            after = self.classifier.class_of_file(saved, as_is=self.as_is)
            fooled = after != before if self.target is None else after == self.target
        if not fooled:
            saved.unlink(missing_ok=True)  # An earlier run's file, too, would pass for a success.
            attacked, after = clean, before
        noise = attacked - clean
        report = Report(
            picture=str(path),
            fooled=fooled,
            before=self.classifier.names[before],
            after=self.classifier.names[after],
            l2=l2(noise).item(),
            largest_change=round(255 * noise.abs().max().item()),
            perceptual_distance=perceptual_distance(clean, attacked).item(),
            colour_noise=0.0 if self.grey else colour_noise(clean, attacked).item(),
            saved=str(saved) if fooled else None,
        )
        captions = report.before, report.after if fooled else "not fooled", f"noise, L2 {report.l2:.3f}"
        return report, [
            (c, _thumbnail(shown, SHEET_SIDE)) for c, shown in zip(captions, pictures, strict=True)
        ]


def _is_grey(picture: Image.Image) -> bool:
    red, green, blue = picture.split()
    return red == green == blue


def _amplified(noise: Images) -> Images:
    """Each picture's noise about mid-grey, stretched so that its strongest thousandth is black or white."""
    sizes = noise.abs().flatten(1)
    strong = sizes.topk(max(1, sizes.shape[1] // 1000)).values[:, -1]
    scale = strong.where(strong > 0, sizes.amax(1)).clamp_min(1e-9)
    return (0.5 + noise / each(2 * scale)).clamp(0, 1)


def _thumbnail(picture: Image.Image, side: int) -> Image.Image:
    """Small pictures keep their square pixels, so that single changes show."""
    method = Image.Resampling.NEAREST if max(picture.size) <= side else Image.Resampling.LANCZOS
    return ImageOps.contain(picture, (side, side), method)


def _pictures_at_once(device: torch.device, pixels: int) -> int:
    at_224 = batch_size(device, cpu=4, mps=16, cuda=64, item_bytes=_BYTES_A_PIXEL * 224**2)
    return max(1, at_224 * 224**2 // pixels)


def _result_path(path: Path, out: Path) -> Path:
    return out / f"{path.stem}.png"


def _read(path: Path) -> Image.Image:
    try:
        return decode_picture(path, MAX_MEGAPIXELS, min_side=8)
    except UnusableError as error:
        raise CaptchaError(f"{path} is {error}.") from error
