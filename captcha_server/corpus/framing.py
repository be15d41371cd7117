"""From a picture file to a square that holds its whole subject and carries no metadata."""

import io

import numpy as np
from PIL import Image, ImageFilter

from captcha_server.decoding import MAX_MEGAPIXELS, Size, decode_picture

SIDE = 128
MIN_SIDE = 32

_MAX_STRETCH = 1.6


def frame_file(data: bytes) -> Image.Image:
    return _square(decode_picture(io.BytesIO(data), MAX_MEGAPIXELS, MIN_SIDE, 3 * SIDE // 2, _fit))


def _fit(size: Size) -> Size:
    """Fit the whole picture in the square, stretching it only so far that its subject stays plain."""
    width, height = (max(1, min(SIDE, round(SIDE * _MAX_STRETCH * side / max(size)))) for side in size)
    return width, height


def _square(picture: Image.Image) -> Image.Image:
    """Fill the rest of the square with the picture's blurred edges. The result has no metadata."""
    across, down = SIDE - picture.width, SIDE - picture.height
    if not across and not down:
        picture.info = {}
        return picture
    margins = ((down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0))
    square = Image.fromarray(np.pad(np.asarray(picture), margins, mode="edge"))
    square = square.filter(ImageFilter.GaussianBlur(6))
    square.paste(picture, (across // 2, down // 2))
    return square
