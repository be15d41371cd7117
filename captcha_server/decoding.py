"""From a picture file as people save it to upright sRGB pixels."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import product
from math import ceil
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageStat, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import ROWSPERSTRIP, TILELENGTH, TILEWIDTH, TiffImageFile
from pillow_heif import register_heif_opener

from captcha_server.errors import UnusableError

Size = tuple[int, int]

MAX_MEGAPIXELS = 120

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
_SRGB = ImageCms.createProfile("sRGB")
_PATCH_SIDE = 1024
_REDUCING_GAP = 3
_ORDINARY_STRIP_PIXELS = 4 * 10**6

register_heif_opener()
# glibc gives a freed block of over 32 MB back to the system. Pillow's default blocks are smaller, so each
# thread would keep the memory of its largest picture.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]
# The limits below rule instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class _Orientation(NamedTuple):
    """How an EXIF orientation stores a picture: whether its axes are swapped, and which run backwards."""

    to_upright: Image.Transpose | None = None
    swapped: bool = False
    x_reversed: bool = False
    y_reversed: bool = False


_ORIENTATIONS = {
    2: _Orientation(Image.Transpose.FLIP_LEFT_RIGHT, x_reversed=True),
    3: _Orientation(Image.Transpose.ROTATE_180, x_reversed=True, y_reversed=True),
    4: _Orientation(Image.Transpose.FLIP_TOP_BOTTOM, y_reversed=True),
    5: _Orientation(Image.Transpose.TRANSPOSE, swapped=True),
    6: _Orientation(Image.Transpose.ROTATE_270, swapped=True, y_reversed=True),
    7: _Orientation(Image.Transpose.TRANSVERSE, swapped=True, x_reversed=True, y_reversed=True),
    8: _Orientation(Image.Transpose.ROTATE_90, swapped=True, x_reversed=True),
}


class _MemoryBudget:
    """The memory for one picture at its size limit, which all the threads of a process share."""

    def __init__(self) -> None:
        self._shares: list[float] = []
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, share: float) -> Iterator[None]:
        with self._released:
            self._released.wait_for(lambda: sum(self._shares) + share <= 1)
            self._shares.append(share)
        try:
            yield
        finally:
            with self._released:
                self._shares.remove(share)
                self._released.notify_all()


_BUDGET = _MemoryBudget()


def decode_picture(
    file: Path | IO[bytes],
    max_megapixels: int,
    min_side: int,
    draft_side: int | None = None,
    fit: Callable[[Size], Size] = lambda size: size,
) -> Image.Image:
    """Decode a picture, and shrink it to the size that `fit` gives for its upright size.

    With `draft_side`, a decoder may save work by returning a smaller picture with at least that side.
    """
    too_large = f"larger than {max_megapixels} megapixels"
    try:
        with Image.open(file, formats=_FORMATS) as picture:
            megapixels = _megapixels(picture)
            if megapixels > max_megapixels:
                raise UnusableError(too_large)
            if min(picture.size) < min_side:
                raise UnusableError(f"under {min_side} pixels on a side")
            if draft_side:
                picture.draft(None, (draft_side, draft_side))
            if picture.format == "HEIF":
                # Its draft is a separate thumbnail, whereas a JPEG's is decoded from the whole picture.
                megapixels = _megapixels(picture)
            limit, kind = _size_limit(picture)
            if megapixels > limit:
                raise UnusableError(f"larger than {limit} megapixels, the limit for {kind}")
            with _BUDGET.reserve(megapixels / limit), closing(picture):
                return _to_srgb(_upright_and_fitted(picture, fit), picture.info.get("icc_profile"))
    except UnusableError:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableError(too_large) from error
    except UnidentifiedImageError as error:
        raise UnusableError("not a JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF picture") from error
    except MemoryError as error:
        raise UnusableError("there is not enough free memory to decode it") from error
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        raise UnusableError(f"a damaged picture: {error}") from error


def _megapixels(picture: Image.Image) -> float:
    return picture.width * picture.height / 10**6


def _size_limit(picture: Image.Image) -> tuple[int, str]:
    """Return the megapixels that this kind of picture can have to decode in about 600 MB, and its kind.

    Pillow keeps up to four bytes a pixel. The decoders named here hold whole copies of their own as well.
    """
    if picture.format == "WEBP":
        return (30, "animated WebP") if getattr(picture, "is_animated", False) else (50, "WebP")
    if picture.format == "AVIF":
        # Past 44 megapixels, Pillow's own guard fails the decoding as if the file were damaged.
        return (30, "AVIF with transparency") if picture.has_transparency_data else (44, "AVIF")
    if picture.format == "HEIF":
        if picture.has_transparency_data or picture.info["bit_depth"] > 8:
            return 30, "HEIC with transparency or more than 8 bits"
        return 50, "HEIC"
    if isinstance(picture, JpegImageFile) and picture.info.get("progressive") and _samples(picture) > 2:
        return 75, "progressive JPEG with full-resolution colour"
    if isinstance(picture, TiffImageFile):
        if _strip_pixels(picture) > _ORDINARY_STRIP_PIXELS:
            return 50, "TIFF in very large strips or tiles"
        if picture.getexif().get(ExifTags.Base.Orientation) in _ORIENTATIONS:
            return 75, "rotated TIFF"
    return MAX_MEGAPIXELS, "any picture"


def _samples(picture: JpegImageFile) -> float:
    """Count the samples that a JPEG stores for each pixel."""
    counts = [across * down for _, across, down, _ in picture.layer]
    return sum(counts) / max(counts)


def _strip_pixels(picture: TiffImageFile) -> int:
    """Count the pixels that libtiff unpacks at once. Pillow reads an uncompressed TIFF a row at a time."""
    tags = picture.tag_v2
    if not picture.use_load_libtiff:
        return 0
    if TILEWIDTH in tags:
        return int(tags[TILEWIDTH] * tags[TILELENGTH])
    return int(min(tags.get(ROWSPERSTRIP, picture.height), picture.height) * picture.width)


def _upright_and_fitted(picture: Image.Image, fit: Callable[[Size], Size]) -> Image.Image:
    """Turn, convert and shrink a picture patch by patch, so that no step copies the whole of it.

    The result is exactly that of Pillow's `resize` with a `reducing_gap`. It must stay so, because the corpus
    recognises its pictures by a digest of these pixels.
    """
    picture.load()  # It can change the size and the orientation.
    orientation = _ORIENTATIONS.get(picture.getexif().get(ExifTags.Base.Orientation, 1), _Orientation())
    width, height = picture.size[::-1] if orientation.swapped else picture.size
    size = fit((width, height))
    if size == (width, height):
        return _upright_patch(picture, orientation, (0, 0, width, height))
    across, down = int(width / size[0] / _REDUCING_GAP) or 1, int(height / size[1] / _REDUCING_GAP) or 1
    is_plain = picture.mode == "RGB" and not picture.has_transparency_data and orientation.to_upright is None
    if is_plain and across == down == 1:
        return picture.resize(size, Image.Resampling.LANCZOS)
    # A patch holds whole blocks of across by down pixels, each of which is averaged into one pixel.
    patch_width, patch_height = across * ceil(_PATCH_SIDE / across), down * ceil(_PATCH_SIDE / down)
    mode = _upright_patch(picture, orientation, (0, 0, 1, 1)).mode
    # With premultiplied alpha, the colour of a transparent pixel does not bleed into its neighbours.
    reduced = Image.new("RGBa" if mode == "RGBA" else mode, (ceil(width / across), ceil(height / down)))
    for top, left in product(range(0, height, patch_height), range(0, width, patch_width)):
        box = (left, top, min(left + patch_width, width), min(top + patch_height, height))
        patch = _upright_patch(picture, orientation, box).convert(reduced.mode)
        reduced.paste(patch.reduce((across, down)), (left // across, top // down))
    return reduced.resize(size, Image.Resampling.LANCZOS, (0, 0, width / across, height / down)).convert(mode)


def _upright_patch(
    picture: Image.Image, orientation: _Orientation, box: tuple[int, int, int, int]
) -> Image.Image:
    """Cut out the part of the stored picture that lies in `box` once the picture is upright."""
    left, top, right, bottom = box
    if orientation.swapped:
        left, top, right, bottom = top, left, bottom, right
    if orientation.x_reversed:
        left, right = picture.width - right, picture.width - left
    if orientation.y_reversed:
        top, bottom = picture.height - bottom, picture.height - top
    patch = picture.crop((left, top, right, bottom))
    if orientation.to_upright is not None:
        patch = patch.transpose(orientation.to_upright)
    return _to_eight_bits(patch)


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    """The picture in a mode that resamples smoothly: L, RGB, CMYK or RGBA."""
    if picture.mode.startswith("I"):
        return Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        return picture.convert("RGBA")
    return picture if picture.mode in ("L", "RGB", "CMYK") else picture.convert("RGB")


def _to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if picture.mode == "RGBA":
        # White is what artwork expects behind it, unless the artwork itself is white.
        drawn = ImageStat.Stat(picture.convert("L"), picture.getchannel("A"))
        backdrop = "dimgray" if drawn.sum[0] > 235 * drawn.count[0] else "white"
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, backdrop), picture).convert("RGB")
    if profile:
        # Editors leave stale profiles behind, as an RGB one on a grey picture. Viewers ignore those.
        with suppress(ImageCms.PyCMSError):
            picture = (
                ImageCms.profileToProfile(picture, io.BytesIO(profile), _SRGB, outputMode="RGB") or picture
            )
    return picture if picture.mode == "RGB" else picture.convert("RGB")
