"""From a picture file as people save it to an upright sRGB square that carries no metadata."""

import io
import warnings
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms, ImageFilter, ImageOps, ImageStat, UnidentifiedImageError
from pillow_heif import register_heif_opener

from captcha_server.corpus.entries import UnusableError

SIDE = 128
MIN_SIDE = 32
MAX_MEGAPIXELS = 120
SUFFIXES = {
    f".{suffix}"
    for suffix in ("avif", "bmp", "gif", "heic", "heif", "jfif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
}

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
_MAX_STRETCH = 1.6
_SRGB = ImageCms.createProfile("sRGB")
_TOO_LARGE = f"larger than {MAX_MEGAPIXELS} megapixels"

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_MEGAPIXELS rules instead.


def frame_file(data: bytes) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height > MAX_MEGAPIXELS * 10**6:
            raise UnusableError(_TOO_LARGE)
        if min(picture.size) < MIN_SIDE:
            raise UnusableError(f"under {MIN_SIDE} pixels on a side")
        picture.draft(None, (2 * SIDE, 2 * SIDE))
        ImageOps.exif_transpose(picture, in_place=True)
        return _square(_to_srgb(_shrink(_to_eight_bits(picture)), picture.info.get("icc_profile")))
    except UnusableError:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableError(_TOO_LARGE) from error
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


def _shrink(picture: Image.Image) -> Image.Image:
    """Fit the whole picture in the square, stretching it only so far that its subject stays plain."""
    width, height = (
        max(1, min(SIDE, round(SIDE * _MAX_STRETCH * side / max(picture.size)))) for side in picture.size
    )
    return picture.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)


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


def _square(picture: Image.Image) -> Image.Image:
    """Fill the rest of the square with the picture's blurred edges. The result is built from pixels alone."""
    across, down = SIDE - picture.width, SIDE - picture.height
    margins = ((down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0))
    square = Image.fromarray(np.pad(np.asarray(picture), margins, mode="edge"))
    if across or down:
        square = square.filter(ImageFilter.GaussianBlur(6))
        square.paste(picture, (across // 2, down // 2))
    return square
