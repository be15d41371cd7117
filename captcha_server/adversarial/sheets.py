"""Pictures laid out for the eye."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

from captcha_server.adversarial.tensors import Images, each

_GAP, _CAPTION = 6, 18

Cell = tuple[str, Image.Image]


def amplified(noise: Images) -> Images:
    """Each picture's noise about mid-grey, stretched so that its strongest thousandth is black or white."""
    sizes = noise.abs().flatten(1)
    strong = sizes.topk(max(1, sizes.shape[1] // 1000)).values[:, -1]
    scale = strong.where(strong > 0, sizes.amax(1)).clamp_min(1e-9)
    return (0.5 + noise / each(2 * scale)).clamp(0, 1)


def thumbnail(picture: Image.Image, side: int) -> Image.Image:
    """Small pictures keep their square pixels, so that single changes show."""
    method = Image.Resampling.NEAREST if max(picture.size) <= side else Image.Resampling.LANCZOS
    return ImageOps.contain(picture, (side, side), method)


def sheet(rows: Sequence[Sequence[Cell]], side: int) -> Image.Image:
    across, down = side + _GAP, side + _CAPTION + _GAP
    page = Image.new("RGB", (across * max(map(len, rows)) + _GAP, down * len(rows) + _GAP), "white")
    font = ImageFont.load_default(13)
    for row, cells in enumerate(rows):
        for column, (caption, picture) in enumerate(cells):
            cell = Image.new("RGB", (side, side + _CAPTION), "white")
            ImageDraw.Draw(cell).text((0, 1), caption, "black", font)
            cell.paste(thumbnail(picture, side), (0, _CAPTION))
            page.paste(cell, (_GAP + column * across, _GAP + row * down))
    return page
