import pytest
import torch
from torch import nn

from captcha_server.adversarial.activation import activation_centres
from captcha_server.adversarial.distances import perceptual_distance
from captcha_server.adversarial.filters import chroma, from_yuv, to_yuv
from captcha_server.adversarial.perturbing import perturb
from captcha_server.adversarial.tensors import l2, rounded
from captcha_server.adversarial.transformations import jpeg
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PERTURBATIONS
from tests.support.classifiers import pictures, small_convnet

IMAGES, NETWORK = pictures(4), small_convnet()
LABELS = NETWORK(IMAGES).argmax(1)
SHAPINGS = {
    "plain": {},
    "after": {"alpha": 0.4, "mask": 0.635, "in_loop": False},
    "everything": {"alpha": 0.5, "mask": 0.6, "centre": "activation", "sensitivity": 0.5, "space": "yuv"},
}


@pytest.mark.parametrize("shaping", SHAPINGS)
@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("attack", PERTURBATIONS)
def test_every_attack_fools_in_eight_bits_and_reports_the_truth(attack, targeted, shaping):
    targets = (LABELS + 1) % 5 if targeted else None
    outcome = perturb(NETWORK, IMAGES, attack, targets=targets, **SHAPINGS[shaping])
    classes = NETWORK(outcome.images).argmax(1)
    assert torch.equal(outcome.images, rounded(outcome.images))
    assert torch.equal(outcome.after, classes)
    assert torch.equal(outcome.fooled, classes == targets if targeted else classes != LABELS)
    # One step, or noise shaped without the attack's knowledge, may well miss a target.
    assert outcome.fooled.sum() >= (1 if targeted and (attack == "fgsm" or shaping == "after") else 4)


@pytest.mark.parametrize("attack", PERTURBATIONS)
def test_a_picture_that_cannot_be_fooled_is_reported_and_comes_back_unchanged(attack):
    def stubborn(images):
        return images.mean((2, 3)) + torch.tensor([50, 0, 0])

    outcome = perturb(stubborn, IMAGES[:1], attack, **({} if attack == "fgsm" else {"steps": 3}))
    assert not outcome.fooled.any()
    assert torch.equal(outcome.images, IMAGES[:1])


@pytest.mark.parametrize("attack", PERTURBATIONS)
def test_a_picture_that_is_already_wrong_gets_no_noise(attack):
    outcome = perturb(NETWORK, IMAGES[:1], attack, labels=(LABELS[:1] + 1) % 5)
    assert outcome.fooled.all()
    assert torch.equal(outcome.images, IMAGES[:1])


@pytest.mark.parametrize("attack", PERTURBATIONS)
def test_alpha_0_adds_no_colour(attack):
    noise = perturb(NETWORK, IMAGES, attack, alpha=0).images - IMAGES
    assert noise.any()
    assert chroma(noise).abs().median() < 1e-6
    assert chroma(noise).abs().mean() < 0.02 * noise.abs().mean()


@pytest.mark.parametrize("attack", sorted(set(PERTURBATIONS) - {"cw"}))  # Its tanh is flat at the extremes.
def test_pure_black_and_white_can_be_attacked(attack):
    assert perturb(NETWORK, IMAGES.round(), attack).fooled.all()


def test_greedy_reaches_a_target_that_starts_out_all_but_impossible():
    def confident(images):
        return 8 * NETWORK(images)

    assert perturb(confident, IMAGES, "greedy", targets=NETWORK(IMAGES).argmin(1), steps=500).fooled.all()


def test_minimal_needs_less_noise_than_any_other_attack():
    sizes = {attack: l2(perturb(NETWORK, IMAGES, attack).images - IMAGES).mean() for attack in PERTURBATIONS}
    assert min(sizes, key=sizes.get) == "minimal"


def test_it_works_under_no_grad_and_on_grey_pictures():
    with torch.no_grad():
        assert perturb(
            lambda grey: NETWORK(grey.expand(-1, 3, -1, -1)), IMAGES[:, :1], "cw", alpha=0
        ).fooled.all()


@pytest.mark.parametrize("attack", ["greedy", "combined", "jsma", "lbfgs"])
def test_spending_a_distance_stays_within_it_and_widens_the_margin(attack):
    least, spent = (perturb(NETWORK, IMAGES, attack, spend_distance=limit) for limit in (None, 200))
    assert perceptual_distance(IMAGES, spent.images).max() <= 200
    before, after = (NETWORK(outcome.images).softmax(1)[range(4), LABELS] for outcome in (least, spent))
    assert after.mean() < before.mean() / 2


def test_transformations_in_the_loop_help_noise_through_jpeg():
    images = pictures(16)
    targets = (NETWORK(images).argmax(1) + 1) % 5

    def confidence(robust):
        outcome = perturb(NETWORK, images, "greedy", targets=targets, spend_distance=150, robust=robust)
        return NETWORK(jpeg(outcome.images, 60)).log_softmax(1)[range(16), targets].mean()

    assert confidence(True) > confidence(False)


def test_yuv_goes_there_and_back():
    assert torch.allclose(from_yuv(to_yuv(IMAGES)), IMAGES, atol=1e-6)
    assert to_yuv(torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)).flatten().tolist() == pytest.approx(
        [0.299, -0.168736, 0.5], abs=1e-5
    )


def test_the_activation_map_finds_what_the_network_responds_to():
    network = nn.Sequential(nn.Conv2d(3, 1, 1, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(0))
    nn.init.ones_(network[0].weight)
    images = torch.zeros(2, 3, 20, 40)
    images[0, :, 2:6, 28:36] = images[1, :, 14:18, 4:12] = 1
    assert torch.allclose(
        activation_centres(network, network, images), torch.tensor([[0.2, 0.8], [0.8, 0.2]])
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"attack": "pgd"}, "no attack 'pgd'"),
        ({"alpha": 2}, "alpha is not valid"),
        ({"momentum": 1}, "minimal attack has no setting momentum"),
        ({"targets": [0, 1, 2, 5]}, "from 0 to 4"),
        ({"labels": [0]}, "one class for each picture"),
        ({"images": IMAGES * 255}, "from 0 to 1"),
        ({"images": IMAGES[0]}, "must be shaped"),
        ({"classifier": nn.Dropout()}, "training mode"),
        ({"robust": True}, "needs a distance"),
        ({"robust": True, "spend_distance": 70}, "can be made robust"),
        ({"classifier": lambda x: NETWORK(x), "mask": 1, "centre": "activation"}, "needs a torch module"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(CaptchaError, match=cause):
        perturb(**{"classifier": NETWORK, "images": IMAGES} | arguments)
