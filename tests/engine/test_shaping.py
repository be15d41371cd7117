import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, generic_filter

from captcha_server.adversarial import shaping
from captcha_server.adversarial.compression import compressed
from captcha_server.adversarial.distances import clarity, colour_noise, sensitivity_map
from captcha_server.adversarial.filters import blur, blur_matrix
from captcha_server.adversarial.tensors import rounded
from captcha_server.adversarial.transformations import jpeg
from captcha_server.adversarial.views import RandomViews

RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def ycbcr(images):
    return np.einsum("yc,bchw->byhw", RGB_TO_YCBCR, images.numpy())


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.nn.functional.interpolate(0.2 + 0.6 * torch.rand(2, 3, 16, 16), 128, mode="bilinear")


@pytest.fixture
def noise(images):
    return 0.05 * torch.randn_like(images)


@pytest.mark.parametrize("alpha", [0, 0.4, 1])
def test_chroma_scaling_keeps_luma_and_scales_chroma(alpha, noise):
    expected = ycbcr(noise) * np.array([1, alpha, alpha])[:, None, None]
    assert np.allclose(ycbcr(shaping.chroma_scaling(alpha)(noise)), expected, atol=1e-6)


def test_the_mask_is_the_papers_sigma_190_at_299_pixels():
    ones = torch.ones(1, 3, 299, 299)
    mask = shaping.gaussian_mask(ones, 190 / 299)(ones)[0, 0]
    assert mask[149, 149] == pytest.approx(1)
    assert mask[149, 0] == pytest.approx(math.exp(-(149**2) / (2 * 190**2)))


def test_sensitivity_is_one_over_the_local_deviation():
    torch.manual_seed(0)
    images = torch.rand(1, 3, 12, 12)
    images[..., :5] = 0.5
    deviation = generic_filter(images.numpy(), np.std, size=(1, 1, 3, 3), mode="nearest")
    assert np.allclose(sensitivity_map(images), 1 / deviation.clip(1 / 255), rtol=1e-4)
    mask = shaping.sensitivity_mask(images, 1)(torch.ones_like(images))
    assert mask[..., :4].max() < 0.05
    assert mask[..., 6:].min() > 0.9


def test_the_budget_follows_each_sources_contrast(images, noise):
    images[1] = 0.5 + (images[1] - 0.5) / 4
    tiles = shaping.add_shaped(images, 3 * noise, [shaping.clarity_budget(images, 20)])
    assert clarity(images, tiles).tolist() == pytest.approx([20, 20], abs=0.1)
    assert torch.equal(shaping.clarity_budget(images, 20)(noise / 100), noise / 100)


def test_distances_match_their_definitions(images, noise):
    def blur(planes, sigma):
        return gaussian_filter(planes, (0, 0, sigma, sigma))

    def rms(planes):
        return np.sqrt((planes**2).mean((1, 2, 3)))

    signal, error = (rms(blur(ycbcr(x)[:, :1], 1) - blur(ycbcr(x)[:, :1], 8)) for x in (images, noise))
    assert np.allclose(clarity(images, images + noise), 20 * np.log10(signal / error), atol=0.15)
    colour = ycbcr(noise)[:, 1:]
    assert np.allclose(colour_noise(images, images + noise), 255 * rms(colour - blur(colour, 8)), rtol=0.01)


def test_a_plain_view_is_a_bilinear_resize_and_random_ones_differ(images):
    resized = torch.nn.functional.interpolate(images, 160, mode="bilinear")
    assert torch.allclose(RandomViews(images, crop=1, blurred=0, blur=2)(images, 160), resized, atol=1e-4)
    twins = images[[0, 0]]
    first, second = RandomViews(twins, crop=0.7, blurred=0.5, blur=2)(twins, 160)
    assert (first - second).abs().mean() > 0.01


def test_a_photograph_is_blurred_in_strips_with_no_seam():
    wide = torch.rand(1, 1, 20, 700)
    whole = blur_matrix(20, 8, wide.device) @ wide @ blur_matrix(700, 8, wide.device).T
    assert torch.allclose(blur(wide, 8), whole, atol=1e-6)


@pytest.mark.parametrize("quality", [25, 85])
def test_compression_loses_what_a_real_jpeg_loses(images, noise, quality):
    noisy = rounded((images + noise).clamp(0, 1))
    real, ours = jpeg(noisy, quality), compressed(noisy, torch.tensor([quality] * 2))
    assert (ours - real).std() < 0.25 * (noisy - real).std()
