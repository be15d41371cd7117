"""What `perturb` saves is checked by a stock timm model that shares no code with it."""

import json
import random

import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from captcha_server.corpus.starter import render
from tests.support.pictures import difference

MODEL = "resnet18.a1_in1k"


@pytest.fixture(scope="module")
def classify():
    model = timm.create_model(MODEL, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)

    @torch.no_grad()
    def classify(path):
        picture = Image.open(path).convert("RGB")
        if picture.size == (224, 224):
            return model(normalize(to_tensor(picture), config["mean"], config["std"])[None]).argmax().item()
        return model(timm.data.create_transform(**config)(picture)[None]).argmax().item()

    return classify


@pytest.fixture
def apple(tmp_path):
    [picture] = render("apple", random.Random(0), 1)
    picture.resize((224, 224), Image.Resampling.BICUBIC).save(tmp_path / "apple.png")
    return tmp_path / "apple.png"


@pytest.fixture
def perturb(cli, tmp_path):
    return lambda *more, **how: cli("perturb", "--out", tmp_path / "out", "--model", MODEL, *more, **how)


@pytest.mark.parametrize("attack", ["fgsm", "mim", "cw", "greedy", "minimal"])
def test_the_saved_picture_fools_the_stock_model(attack, apple, perturb, classify, tmp_path):
    printed = perturb(apple, "--attack", attack, "--alpha", 0.5).stdout
    assert classify(tmp_path / "out/apple.png") != classify(apple)
    assert 0 < difference(Image.open(tmp_path / "out/apple.png"), Image.open(apple)) < 8
    assert " -> " in printed
    assert "L2 " in printed


def test_a_rotated_phone_photo_is_saved_upright_at_its_own_size(apple, perturb, classify, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.open(apple).resize((300, 400))
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "IMG 1.JPG", quality=95, exif=exif)
    options = "--target", "Golf Ball", "--json", "--sheet", tmp_path / "sheet.png", "--steps", 20
    [report] = json.loads(perturb(tmp_path / "IMG 1.JPG", *options).stdout)
    assert difference(Image.open(report["saved"]), upright) < 3
    assert (classify(tmp_path / "out/IMG 1.png"), report["after"]) == (574, "golf ball")
    assert Image.open(tmp_path / "sheet.png").width > 900


def test_a_failure_is_reported_and_leaves_no_file(apple, perturb, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/apple.png").write_bytes(apple.read_bytes())
    result = perturb(apple, "--attack", "greedy", "--spend-distance", 0.001, fails=True)
    assert "not fooled" in result.stdout
    assert "1 of 1" in result.stderr
    assert not (tmp_path / "out/apple.png").exists()


def test_bad_input_is_refused_before_anything_is_written(apple, perturb, tmp_path):
    original = apple.read_bytes()
    (tmp_path / "APPLE.jpg").write_bytes(original)
    (tmp_path / "notes.png").write_text("words")
    Image.new("1", (6000, 6000)).save(tmp_path / "huge.png")
    for arguments, cause in [
        ([tmp_path / "APPLE.jpg"], "would both be saved"),
        ([tmp_path / "notes.png"], "notes.png is not a JPEG"),
        ([tmp_path / "huge.png"], "larger than 25 megapixels"),
        (["--out", tmp_path], "would overwrite an original"),
        (["--sheet", apple], "would overwrite"),
        (["--alpha", "lots"], "alpha is not valid"),
        (["--model", "resnet19"], "no pretrained model resnet19"),
        (["--target", "golfball"], "golf ball"),
    ]:
        assert cause in perturb(apple, *arguments, fails=True).stderr
    assert apple.read_bytes() == original
    assert not (tmp_path / "out").exists()
