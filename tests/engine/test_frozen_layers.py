import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cosine_similarity, linear

from captcha_server.adversarial import kernels
from captcha_server.adversarial.backbones import load_backbone
from captcha_server.adversarial.frozen_layers import (
    pack_convolutions,
    pack_exactly,
    quantise_convolution_gradients,
    quantise_linears,
)
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import gradient, l2, to_images
from captcha_server.adversarial.tuning import tune
from tests.support.smooth import picture

CPU = torch.device("cpu")
IMAGES = to_images([picture(seed, (56, 56)) for seed in range(2)], CPU)

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="not an x86 CPU"
)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def output_and_slope(model, inputs):
    return model(inputs), gradient(lambda x: model(x).flatten(1)[:, ::3].square().sum(1), inputs).flatten(1)


@given(
    channels=st.sampled_from([1, 3, 6]),
    depthwise=st.booleans(),
    kernel_size=pairs(1, 5),
    stride=st.sampled_from([1, 2, 3, 4, (2, 1)]),
    padding=st.just("valid") | pairs(0, 3),
    dilation=st.sampled_from([1, 1, 2]),
    bias=st.booleans(),
    sizes=st.lists(pairs(9, 14), min_size=2, max_size=2),
)
def test_a_packed_convolution_agrees_with_pytorchs_as_its_input_changes_size(
    channels, depthwise, sizes, **shape
):
    torch.manual_seed(0)
    layer = nn.Conv2d(channels, 6, groups=channels if depthwise else 1, **shape).requires_grad_(False)
    inputs = [torch.randn(batch, channels, *size) for batch, size in enumerate(sizes, 1)]
    expected = [output_and_slope(layer, each) for each in inputs]
    pack_convolutions(layer)
    torch.testing.assert_close(
        [output_and_slope(layer, each) for each in inputs], expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_exact_packing_keeps_the_outputs_and_the_gradients_direction(name):
    backbone = load_backbone(name, 56)
    exact = output_and_slope(backbone, IMAGES)
    pack_exactly(backbone)
    packed = output_and_slope(backbone, IMAGES)
    torch.testing.assert_close(packed[0], exact[0])
    assert cosine_similarity(packed[1], exact[1]).min() > 0.999


@pytest.mark.parametrize("value", [1.0, -1.0, 0.0])
def test_eight_bit_products_neither_saturate_nor_divide_by_zero(value):
    weight, bias = torch.ones(4, 256) * torch.tensor([[1.0], [-3], [0], [1e-9]]), torch.arange(4.0)
    inputs = torch.full((2, 3, 256), value)
    torch.testing.assert_close(kernels.eight_bit_product(weight, bias)(inputs), inputs @ weight.T + bias)


def test_without_bfloat16_a_rough_network_is_close_to_the_exact_one(monkeypatch):
    monkeypatch.setattr(kernels, "have_bfloat16", lambda: False)
    exact, rough = (
        output_and_slope(
            Network.load("timm/convnext_tiny.fb_in1k@56", CPU, None, 0.5, rough).features, IMAGES
        )
        for rough in (False, True)
    )
    assert not torch.allclose(rough[0], exact[0], atol=1e-4)
    assert cosine_similarity(rough[0], exact[0]).min() > 0.99
    assert cosine_similarity(rough[1], exact[1]).min() > 0.9
    assert rough[1].norm().item() == pytest.approx(exact[1].norm().item(), rel=0.1)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), ((1, 7), 1), (3, 2), (2, 1)])
def test_eight_bit_gradients_follow_each_pictures_own_scale(kernel, stride):
    torch.manual_seed(0)
    padding = tuple(size // 2 for size in nn.modules.utils._pair(kernel))
    layer = nn.Conv2d(64, 80, kernel, stride, padding).requires_grad_(False)
    inputs = torch.randn(3, 64, 7, 10)
    weights = torch.randn_like(layer(inputs)) * torch.tensor([1, 1e-6, 0]).view(3, 1, 1, 1)
    exact = gradient(lambda x: layer(x) * weights, inputs)
    quantise_convolution_gradients(layer)
    rough = gradient(lambda x: layer(x) * weights, inputs)
    assert (l2(rough - exact) <= 0.02 * l2(exact) + 1e-20).all()


def test_a_rough_resnet_keeps_its_outputs_and_nearly_all_of_a_sign_steps_gain(monkeypatch):
    monkeypatch.setattr(kernels, "have_bfloat16", lambda: False)
    exact, rough = (
        output_and_slope(Network.load("timm/resnet18.a1_in1k@56", CPU, rough=rough).features, IMAGES)
        for rough in (False, True)
    )
    torch.testing.assert_close(rough[0], exact[0])
    assert 0.97 < (rough[1].sign() * exact[1]).sum() / exact[1].abs().sum() < 0.99999


def test_quantising_frees_a_layers_weight_unless_the_model_reads_it_directly():
    class Reader(nn.ModuleList):
        def forward(self, x):
            return linear(self[0](x), self[1].weight)

    torch.manual_seed(0)
    model, inputs = (
        Reader([nn.Linear(256, 256), nn.Linear(256, 256)]).requires_grad_(False),
        torch.randn(2, 256),
    )
    exact = model(inputs)
    quantise_linears(model, inputs)
    assert [layer.weight.untyped_storage().nbytes() for layer in model] == [4, 4 * 256**2]
    assert cosine_similarity(model(inputs), exact).min() > 0.999


def missing(*_):
    raise AttributeError("'_OpNamespace' 'mkldnn' object has no such attribute")


@pytest.mark.parametrize(
    ("namespace", "operator"),
    [
        ("mkldnn", "_convolution_pointwise"),
        ("mkldnn", "_convolution_transpose_pointwise"),
        ("mkldnn", "_linear_pointwise"),
        ("onednn", "qlinear_pointwise"),
        ("onednn", "qconv2d_pointwise"),
    ],
)
@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_an_operator_that_is_missing_or_wrong_is_not_used(namespace, operator, fault, monkeypatch, request):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 64, 3, 8), nn.Conv2d(64, 64, 3, padding=1), nn.Flatten(2), nn.Linear(49, 192)
    model = nn.Sequential(*layers, nn.Linear(192, 192)).requires_grad_(False)
    namespace = getattr(torch.ops, namespace)
    real, expected = getattr(namespace, operator), output_and_slope(model, IMAGES)
    monkeypatch.setattr(namespace, operator, missing if fault == "missing" else lambda *a: -real(*a))
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    request.addfinalizer(kernels._passes.cache_clear)
    kernels._passes.cache_clear()
    assert not (kernels.are_available(CPU) and kernels.have_eight_bits())
    torch.testing.assert_close(
        output_and_slope(tune(model, 56, CPU, rough=True), IMAGES), expected, atol=1e-4, rtol=1e-4
    )


def test_the_trials_pass_and_leave_the_random_numbers_alone():
    kernels._passes.cache_clear()
    state = torch.get_rng_state()
    assert kernels.are_available(CPU)
    assert kernels.have_eight_bits()
    assert kernels.have_bfloat16() == torch.cpu.get_capabilities()["avx512_bf16"]
    assert torch.equal(torch.get_rng_state(), state)
