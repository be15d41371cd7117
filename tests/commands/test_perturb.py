"""What `perturb` saves is checked by a stock timm model that shares no code with it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import skimage
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.transforms.functional import normalize, to_tensor

from tests.support.pictures import difference

ROOT = Path(__file__).parents[2]
MODEL = "resnet18.a1_in1k"
PHOTO = Path(skimage.data_dir, "chelsea.png")


def verdicts(model, path):
    """The class through timm's transform and, if the picture has the model's size, without it."""
    config = timm.data.resolve_model_data_config(model)
    picture = Image.open(path).convert("L" if config["input_size"][0] == 1 else "RGB")
    views = [timm.data.create_transform(**config)(picture)]
    if picture.size[::-1] == tuple(config["input_size"][1:]):
        views.append(normalize(to_tensor(picture), config["mean"], config["std"]))
    with torch.no_grad():
        return model(torch.stack(views)).argmax(1)


def saved_model(folder, channels=3, **data):
    """The pretrained ResNet-18 with another data configuration, saved as timm would publish it."""
    model = timm.create_model(MODEL, pretrained=True, in_chans=channels)
    model.pretrained_cfg |= {"input_size": (channels, 64, 64), "test_input_size": None} | data
    save_for_hf(model, folder, safe_serialization=True)
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """At 64 px an attack takes a twelfth of the time."""
    folder = tmp_path_factory.mktemp("model")
    return folder, saved_model(folder, crop_pct=0.875)


@pytest.fixture
def cat(tmp_path):
    Image.open(PHOTO).convert("RGB").resize((64, 64), Image.Resampling.BICUBIC).save(tmp_path / "cat.png")
    return tmp_path / "cat.png"


@pytest.fixture
def perturb(cli, small, tmp_path):
    return lambda *more, **how: cli("perturb", "--out", tmp_path / "out", "--model", small[0], *more, **how)


@pytest.mark.parametrize("attack", ["fgsm", "mim", "cw", "greedy", "minimal"])
def test_the_saved_picture_fools_the_stock_model(attack, cat, perturb, small, tmp_path):
    printed = perturb(cat, "--attack", attack, "--alpha", 0.5).stdout
    assert (verdicts(small[1], tmp_path / "out/cat.png") != verdicts(small[1], cat)).tolist() == [True, True]
    assert 0 < difference(Image.open(tmp_path / "out/cat.png"), Image.open(cat)) < 8
    assert " -> " in printed
    assert "L2 " in printed


def test_as_is_fools_only_the_untransformed_picture_with_less_noise(cat, perturb, small):
    [both], [alone] = (json.loads(perturb(cat, "--json", *flag).stdout) for flag in ([], ["--as-is"]))
    assert verdicts(small[1], alone["saved"])[1] != verdicts(small[1], cat)[1]
    assert alone["l2"] < both["l2"]


GREY = {"mean": (0.45,), "std": (0.225,)}


@pytest.mark.parametrize(
    ("channels", "data"),
    [
        (3, {"input_size": (3, 32, 64)}),
        (3, {"input_size": (3, 64, 40), "crop_mode": "squash", "crop_pct": 1.0, "interpolation": "lanczos"}),
        (3, {"crop_mode": "border", "mean": (0.2, 0.5, 0.7), "interpolation": "nearest"}),
        (1, GREY),
        (1, GREY | {"input_size": (1, 32, 64), "crop_mode": "border"}),
    ],
)
def test_the_whole_data_configuration_is_followed(channels, data, perturb, tmp_path):
    model = saved_model(tmp_path / "model #1", channels, **data)
    own_size = model.pretrained_cfg["input_size"][:0:-1]
    kinds = {"own": (own_size, "RGB"), "square": ((64, 64), "L"), "tall": ((50, 81), "RGB")}
    for name, (size, mode) in kinds.items():
        Image.open(PHOTO).resize(size).convert(mode).save(tmp_path / f"{name}.png")
    perturb(*(tmp_path / f"{name}.png" for name in kinds), "--model", tmp_path / "model #1", "--steps", 8)
    for name, (size, mode) in kinds.items():
        saved = tmp_path / f"out/{name}.png"
        assert (verdicts(model, saved) != verdicts(model, tmp_path / f"{name}.png")).all()
        assert (Image.open(saved).size, Image.open(saved).mode) == (size, mode if channels == 1 else "RGB")


def test_a_success_that_the_saved_file_does_not_confirm_is_a_failure(cat, perturb, tmp_path, monkeypatch):
    save = Image.Image.save
    monkeypatch.setattr(Image.Image, "save", lambda _, path: save(Image.open(cat), path))
    assert "not fooled" in perturb(cat, "--attack", "fgsm", fails=True).stdout
    assert not (tmp_path / "out/cat.png").exists()


def test_a_model_that_takes_no_pictures_is_refused(cat, perturb, tmp_path):
    saved_model(tmp_path / "model", 4, mean=(0.5,) * 4, std=(0.5,) * 4)
    assert "takes 4 channels" in perturb(cat, "--model", tmp_path / "model", fails=True).stderr


def test_a_rotated_phone_photo_is_saved_upright_at_its_own_size(cat, perturb, small, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.open(cat).resize((90, 120))
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "IMG 1.JPG", quality=95, exif=exif)
    options = "--target", "Golf Ball", "--json", "--sheet", tmp_path / "sheet.png", "--steps", 20
    [report] = json.loads(perturb(tmp_path / "IMG 1.JPG", *options).stdout)
    assert difference(Image.open(report["saved"]), upright) < 3
    assert (verdicts(small[1], tmp_path / "out/IMG 1.png").item(), report["after"]) == (574, "golf ball")
    assert Image.open(tmp_path / "sheet.png").width > 900


def test_a_failure_is_reported_and_leaves_no_file(cat, perturb, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/cat.png").write_bytes(cat.read_bytes())
    result = perturb(cat, "--attack", "greedy", "--spend-distance", 0.001, fails=True)
    assert "not fooled" in result.stdout
    assert "1 of 1" in result.stderr
    assert not (tmp_path / "out/cat.png").exists()


def test_bad_input_is_refused_before_anything_is_written(cat, perturb, tmp_path):
    original = cat.read_bytes()
    (tmp_path / "CAT.jpg").write_bytes(original)
    (tmp_path / "notes.png").write_text("words")
    Image.new("1", (6000, 6000)).save(tmp_path / "huge.png")
    for arguments, cause in [
        ([tmp_path / "CAT.jpg"], "would both be saved"),
        ([tmp_path / "notes.png"], "notes.png is not a JPEG"),
        ([tmp_path / "huge.png"], "larger than 25 megapixels"),
        (["--out", tmp_path], "would overwrite an original"),
        (["--sheet", cat], "would overwrite"),
        (["--alpha", "lots"], "alpha is not valid"),
        (["--model", "resnet19"], "no pretrained model resnet19"),
        (["--target", "golfball"], "golf ball"),
    ]:
        assert cause in perturb(cat, *arguments, fails=True).stderr
    assert cat.read_bytes() == original
    assert not (tmp_path / "out").exists()


def test_the_docs_show_the_table_of_attacks(cli):
    table = cli("perturb", "--list-attacks").stdout
    assert table in (ROOT / "docs/attacks.md").read_text(), "Paste in the output of perturb --list-attacks."


def test_the_attack_that_the_docs_add_reaches_flags_and_presets_without_loading_torch(tmp_path):
    package = shutil.copytree(ROOT / "captcha_server", tmp_path / "captcha_server") / "adversarial/attacks"
    section = (ROOT / "docs/attacks.md").read_text().partition("## Adding an attack")[2]
    file, line = re.findall(r"```python\n(.*?)```", section, re.S)
    (package / "pgd.py").write_text(file)
    table = (package / "__init__.py").read_text()
    (package / "__init__.py").write_text(
        table.replace("from captcha_server", f"{line}from captcha_server", 1)
    )
    program = """
import sys
from captcha_server.cli.perturb import perturb as command
from captcha_server.recipes import PRESETS, settings_of
assert "step_share" in {flag.name for flag in command.params} & set(settings_of(PRESETS["pgd"]))
assert "torch" not in sys.modules
import torch
from captcha_server.adversarial.perturbing import perturb
outcome = perturb(lambda images: images.mean((2, 3)), torch.rand(2, 3, 8, 8), "pgd", step_share=0.5)
assert outcome.fooled.all()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
