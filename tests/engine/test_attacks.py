from types import SimpleNamespace

import pytest
import torch

from captcha_server.adversarial.attacks import bind
from captcha_server.adversarial.attacks.decoy import decoy_ascent
from captcha_server.adversarial.distances import contrast
from captcha_server.adversarial.objectives import Head, ease
from captcha_server.adversarial.shaping import add_shaped, chroma_scaling, shaped
from captcha_server.adversarial.tensors import rms
from captcha_server.recipes import PRESETS

EPSILON = 8 / 255


@pytest.fixture
def images():
    torch.manual_seed(0)
    return 0.25 + torch.rand(3, 3, 32, 32) / 2


def attack(name, objective, images):
    return bind(PRESETS[name].attack)(objective, images, EPSILON)


def linear(weights):
    return lambda images: (images * weights).sum((1, 2, 3))


# Sign steps reach the optimum. The decoy attack leaves the pixels that matter least short of it.
@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("fgsm", 0.9999),
        ("mim", 0.9999),
        ("ifgsm", 0.9999),
        ("lbfgs", 0.99),
        ("cw", 0.95),
        ("greedy", 0.9999),
        ("decoy", 0.95),
    ],
)
def test_attack_nears_the_optimum_of_a_linear_model_within_its_budget(name, share, images):
    weights = torch.randn_like(images)
    noise = attack(name, linear(weights), images)
    assert noise.abs().max() <= EPSILON + 1e-6
    assert (linear(weights)(noise) > share * linear(weights)(EPSILON * weights.sign())).all()


@pytest.mark.parametrize("name", ["decoy", "fgsm", "mim", "ifgsm", "cw", "lbfgs"])
def test_shaping_is_inside_the_gradient(name, images):
    """With alpha 0 only the sum of a pixel's weights counts, which shaping afterwards would not know."""
    weights = torch.randn_like(images)
    steps = [chroma_scaling(0)]
    tiles = add_shaped(images, attack(name, shaped(linear(weights), images, steps), images), steps)
    best = EPSILON * weights.sum(1).abs().sum((1, 2))
    assert (linear(weights)(tiles - images) > 0.95 * best).all()


@pytest.mark.parametrize("name", [name for name, recipe in PRESETS.items() if not recipe.least])
def test_a_flat_objective_gives_no_noise(name, images):
    assert not attack(name, linear(0), images).any()


def test_sparing_keeps_noise_out_of_the_band_that_people_use(images):
    objective = linear(torch.randn_like(images))
    plain, spared = (
        decoy_ascent(objective, images, EPSILON, steps=2, momentum=0.9, stride=0.1, sparing=sparing)
        for sparing in (0, 1)
    )
    assert (contrast(spared) / rms(spared) < 0.7 * contrast(plain) / rms(plain)).all()


def test_easing_softens_only_the_tiles_that_overshoot():
    brightness = SimpleNamespace(features=lambda images: images.mean((2, 3)))
    judge = Head(brightness, truth=torch.zeros(3, 3), decoy=torch.full((3, 3), 0.8))
    tiles = torch.tensor([0.3, 0.7, 1.2]).view(3, 1, 1, 1).expand(3, 3, 4, 4)
    eased = ease(judge, torch.zeros_like(tiles), tiles, most=0.45)
    assert eased.mean((1, 2, 3)).tolist() == pytest.approx([0.3, 0.595, 0.66])
