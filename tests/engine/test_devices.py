"""These need only the engine and no download: `pytest --noconftest tests/engine/test_devices.py`."""

import re

import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torch.nn.functional import cosine_similarity, interpolate

from benchmarks import device as proof
from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.networks import Network
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PRESETS, vary

LABELS = [("a", "b")] * 2 + [("b", "a")] * 2
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")
    ),
]


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("models")
    for name in ("test_vit", "test_convnext", "test_resnet"):
        save_for_hf(timm.create_model(name), folder / name, safe_serialization=True)
    return folder


@pytest.fixture
def images():
    torch.manual_seed(0)
    return interpolate(torch.rand(4, 3, 12, 12), 128, mode="bilinear")


def test_auto_prefers_an_accelerator_and_an_absent_one_is_named():
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    assert choose_device("auto").type == best
    with pytest.raises(CaptchaError, match="cuda:99"):
        choose_device("cuda:99")


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="a working GPU")
def test_a_gpu_that_is_counted_but_cannot_compute_is_passed_over_with_the_reason(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # As NVML does with a driver that is too old.
    assert choose_device("auto").type == "cpu"
    assert re.search(r"Not using cuda:0.*(driver|CUDA)", caplog.text)
    with pytest.raises(CaptchaError, match=r"failed a trial computation: .*(driver|CUDA)"):
        choose_device("cuda")


@pytest.mark.skipif(
    not (hasattr(torch.backends, "python_native") and torch.backends.python_native.triton.available),
    reason="this PyTorch sends nothing to Triton",
)
def test_no_matrix_product_goes_to_triton_which_needs_a_compiler():
    torch.backends.python_native.triton.enabled = True
    assert "_native/registry.py" in torch._C._dispatch_dump("aten::bmm")
    choose_device("auto")
    assert "_native/registry.py" not in torch._C._dispatch_dump("aten::bmm")


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("model", ["test_vit@96", "test_convnext@96", "test_resnet@96"])
def test_an_accelerator_agrees_with_the_cpu(device, model, untrained, images):
    there, here = (Network.load(model, choose_device(name), untrained) for name in (device, "cpu"))
    assert cosine_similarity(there.features(images.to(device)).cpu(), here.features(images)).min() > 0.99


def crafter_of(recipe, untrained, images):
    def fitted(model, rough):
        learner = Learner(Network.load(model, images.device, untrained, recipe.branch_gradient, rough))
        learner.fit("a", images[:2])
        learner.fit("b", images[2:])
        return learner

    models = {"surrogates": ["test_vit@96", "test_convnext@96"], "judge": "test_resnet@96"}
    return Crafter(vary(recipe, models), fitted)


def test_the_default_recipe_never_waits_for_its_device(untrained, images):
    images = images.to("meta")  # These tensors have no values, so reading one raises.
    crafter = crafter_of(vary(PRESETS["decoy"], {"steps": 2}), untrained, images)
    assert crafter.craft(images, LABELS).shape == images.shape


def test_the_proof_of_a_device_passes_at_a_tiny_size(capsys):
    proof.main(["--tiny"])
    printed = capsys.readouterr().out
    assert all(f"ok     {attack} keeps its budget" in printed for attack in PRESETS)
    assert "Admitted scenes a second" in printed
