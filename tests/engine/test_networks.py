import shutil

import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, normalize

from captcha_server.adversarial import tuning
from captcha_server.adversarial.backbones import load_backbone
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import gradient, to_images
from captcha_server.adversarial.tuning import fold_batch_norm
from captcha_server.adversarial.weights import model_file
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PRESETS
from tests.support.smooth import picture

CPU = torch.device("cpu")
RESNET = "timm/resnet18.a1_in1k"


def images(side):
    return to_images([picture(seed, (side, side)) for seed in range(2)], CPU)


@pytest.mark.parametrize("name", [RESNET, "timm/mobilenetv3_large_100.ra_in1k"])
def test_the_tuned_network_agrees_with_timms_own(name):
    stock = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(stock.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    tuned = Network.load(f"{name}@96", CPU)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in tuned.backbone.modules())
    assert not any(weight.requires_grad for weight in tuned.backbone.parameters())
    expected = normalize(stock((images(96) - mean) / std))
    assert cosine_similarity(tuned.features(images(96)), expected).min() > 0.99


def test_a_convolution_with_a_second_reader_is_not_folded():
    class Shortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
            self.norm.running_mean += 1

        def forward(self, x):
            x = self.conv(x)
            return x + self.norm(x)

    model = Shortcut().eval()
    before = model(images(32))
    fold_batch_norm(model, images(32))
    assert torch.allclose(model(images(32)), before)


@pytest.mark.parametrize("model", dict.fromkeys(PRESETS["decoy"].surrogates))
def test_damping_changes_a_default_surrogates_gradient_and_not_its_features(model):
    plain, damped = (Network.load(model, CPU, branch_gradient=share) for share in (1, 0.5))
    assert cosine_similarity(plain.features(images(128)), damped.features(images(128))).min() > 0.99
    whole, less = (gradient(lambda x, n=n: n.features(x)[:, 0], images(128)) for n in (plain, damped))
    assert 0 < less.norm() < 0.7 * whole.norm()


def test_models_load_from_a_local_folder(tmp_path):
    (tmp_path / "my/net").mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(model_file(RESNET, name, None), tmp_path / "my/net")
    expected = load_backbone(RESNET, 64)(images(64))
    assert torch.equal(load_backbone("my/net", 64, tmp_path)(images(64)), expected)
    assert torch.equal(load_backbone(str(tmp_path / "my/net"), 64)(images(64)), expected)
    with pytest.raises(CaptchaError, match=r"other/net/config\.json"):
        load_backbone("other/net", 64, tmp_path)
    (tmp_path / "my/net/model.safetensors").write_bytes(b"cut short")
    with pytest.raises(CaptchaError, match="my/net"):
        load_backbone("my/net", 64, tmp_path)


@pytest.mark.parametrize("slower", [torch.float32, torch.bfloat16])
def test_a_cpu_with_bfloat16_uses_it_only_where_it_is_faster(slower, monkeypatch):
    def seconds(model, probe):
        assert gradient(lambda x: model(x).sum(1), probe).any()
        return model.mean.dtype == slower

    monkeypatch.setattr(tuning.kernels, "have_bfloat16", lambda: True)
    monkeypatch.setattr(tuning.kernels, "are_available", lambda _: False)
    monkeypatch.setattr(tuning, "_seconds", seconds)
    network = Network.load(f"{RESNET}@64", CPU)
    assert next(network.backbone.parameters()).dtype != slower
    assert cosine_similarity(network.features(images(64)), load_backbone(RESNET, 64)(images(64))).min() > 0.99
