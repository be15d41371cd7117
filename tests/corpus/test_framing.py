import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps

from captcha_server import decoding
from captcha_server.corpus.framing import frame_file
from captcha_server.corpus.sources import NewSource
from captcha_server.errors import UnusableError
from tests.support.pictures import difference, encoded, picture

ORIGINAL = picture(1, (640, 480))
CLEAN = frame_file(encoded(ORIGINAL))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(kind, "RGB") for kind in ("JPEG", "WEBP", "HEIF", "AVIF", "BMP", "TIFF")]
    + [("JPEG", "CMYK"), ("PNG", "P"), ("GIF", "P"), ("PNG", "RGBA")],
)
def test_formats_and_modes_give_the_same_source(kind, mode):
    assert difference(frame_file(encoded(ORIGINAL.convert(mode), kind)), CLEAN) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_a_rotated_phone_photo_comes_upright(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = encoded(ORIGINAL.transpose(Image.Transpose.ROTATE_90), kind, exif=exif.tobytes())
    assert difference(frame_file(sideways), CLEAN) < 3


def test_grey_keeps_its_levels_at_8_and_16_bits():
    grey = ORIGINAL.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for image in (grey, grey.convert("LA"), deep):
        assert difference(frame_file(encoded(image)), CLEAN.convert("L").convert("RGB")) < 1


@pytest.mark.parametrize("ink", ["black", "white"])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_transparency_stays_visible(ink, mode):
    drawing = Image.new("RGBA", (128, 128))
    ImageDraw.Draw(drawing).ellipse((32, 32, 96, 96), ink)
    framed = frame_file(encoded(drawing.convert(mode))).convert("L")
    assert abs(framed.getpixel((64, 64)) - framed.getpixel((2, 2))) > 120


def test_a_colour_profile_is_applied_and_a_stale_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    stored = Image.merge("RGB", ORIGINAL.split()[::-1])
    assert difference(frame_file(encoded(stored, icc_profile=swapped)), CLEAN) < 2
    assert frame_file(encoded(ORIGINAL, icc_profile=b"not a profile")) == CLEAN


def test_a_wide_picture_keeps_both_ends():
    wide = Image.new("RGB", (900, 300), "white")
    wide.paste("red", (0, 0, 30, 300))
    wide.paste("blue", (870, 0, 900, 300))
    framed = frame_file(encoded(wide))
    assert (framed.size, framed.getpixel((0, 64)), framed.getpixel((127, 64))) == (
        (128, 128),
        (255, 0, 0),
        (0, 0, 255),
    )


def test_no_metadata_survives():
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "private"
    framed = frame_file(encoded(ORIGINAL, "JPEG", exif=exif, comment="private", xmp=b"private"))
    assert framed.info == {}
    assert b"private" not in NewSource.of(framed, "a.jpg").png


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 99 99\n", "not a JPEG"),
        (encoded(ORIGINAL, "JPEG")[:4000], "damaged"),
        (encoded(Image.new("RGB", (8, 400))), "under 32 pixels"),
        (encoded(Image.new("1", (12_000, 11_000))), "megapixels"),
        (encoded(Image.new("1", (20_000, 20_000))), "megapixels"),
    ],
    ids=["empty", "postscript", "truncated", "tiny", "huge", "bomb"],
)
def test_an_unusable_file_says_why(data, cause):
    with pytest.raises(UnusableError, match=cause):
        frame_file(data)


def whole_picture_resize(data, size):
    """The pixels from which stored digests were made, computed on the whole picture at once."""
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    shrunk = decoding._to_eight_bits(upright).resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    return decoding._to_srgb(shrunk, None)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", mode) for mode in ("RGB", "RGBA", "LA", "P", "1", "I;16")] + [("TIFF", "CMYK")],
)
def test_shrinking_patch_by_patch_changes_no_pixel(kind, mode, orientation, monkeypatch):
    monkeypatch.setattr(decoding, "_PATCH_SIDE", 50)
    rng = np.random.default_rng(orientation)
    width, height = map(int, rng.integers(60, 200, 2))
    noise = Image.frombytes(mode, (width, height), rng.bytes(4 * width * height))
    options = {}
    if mode == "P":
        noise.putpalette(rng.bytes(768))
        options["transparency"] = rng.bytes(256)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(noise, kind, exif=exif.tobytes(), **options)
    for size in ((7, 9), (5, 40), (55, 50), (width, height), (height, width)):
        decoded = decoding.decode_picture(io.BytesIO(data), 1, 1, fit=lambda _, size=size: size)
        assert decoded.tobytes() == whole_picture_resize(data, size).tobytes()


def test_a_format_that_needs_more_memory_has_a_lower_limit():
    one_strip = encoded(Image.new("1", (8000, 7000)), "TIFF", compression="packbits", strip_size=2**30)
    with pytest.raises(UnusableError, match="larger than 50 megapixels, the limit for TIFF in very large"):
        frame_file(one_strip)
    assert frame_file(encoded(Image.new("1", (8000, 7000)), "TIFF", compression="packbits")).size == (
        128,
        128,
    )
