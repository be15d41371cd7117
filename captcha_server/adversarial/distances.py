"""How far a tile is from its source, one figure a picture."""

from torch import Tensor

from captcha_server.adversarial.filters import blur, chroma, luma, recognition_band
from captcha_server.adversarial.tensors import Images, rms


def contrast(images: Tensor) -> Tensor:
    """The strength of the luma in the band that people use."""
    return rms(recognition_band(luma(images)))


def clarity(clean: Images, tiles: Images) -> Tensor:
    """The source's contrast over the noise's, in dB. A blank source has 0."""
    floor = 1e-5
    return (
        20 * (contrast(clean).clamp_min(floor) / contrast(tiles - clean).clamp_min(floor)).log10().flatten()
    )


def colour_noise(clean: Images, tiles: Images) -> Tensor:
    """The RMS of the noise in Cb and Cr, less its smooth part, in 8-bit levels."""
    noise = chroma(tiles - clean)
    return 255 * rms(noise - blur(noise, 8)).flatten()
