"""From a picture file as people save it to upright sRGB pixels."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, ImageStat, UnidentifiedImageError
from pillow_heif import register_heif_opener

from captcha_server.errors import UnusableError

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
_SRGB = ImageCms.createProfile("sRGB")

register_heif_opener()
warnings.filterwarnings(
    "ignore", category=Image.DecompressionBombWarning
)  # The caller's limit rules instead.


def decode_picture(
    file: Path | IO[bytes],
    max_megapixels: int,
    min_side: int,
    draft_side: int | None = None,
    shrink: Callable[[Image.Image], Image.Image] = lambda picture: picture,
) -> Image.Image:
    """A caller that wants a small picture saves most of the work by giving `draft_side` and `shrink`."""
    too_large = f"larger than {max_megapixels} megapixels"
    try:
        with Image.open(file, formats=_FORMATS) as picture:
            if picture.width * picture.height > max_megapixels * 10**6:
                raise UnusableError(too_large)
            if min(picture.size) < min_side:
                raise UnusableError(f"under {min_side} pixels on a side")
            if draft_side:
                picture.draft(None, (draft_side, draft_side))
            ImageOps.exif_transpose(picture, in_place=True)
            return _to_srgb(shrink(_to_eight_bits(picture)), picture.info.get("icc_profile"))
    except UnusableError:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableError(too_large) from error
    except UnidentifiedImageError as error:
        raise UnusableError("not a JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF picture") from error
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        raise UnusableError(f"a damaged picture: {error}") from error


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
    return picture.convert("RGB")
