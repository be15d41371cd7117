import json

import pytest
from huggingface_hub import constants

from captcha_server.adversarial.weights import REVISIONS, fetch_model, is_present, model_file
from captcha_server.errors import CaptchaError

RESNET = "timm/resnet18.a1_in1k"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path / "models--timm--resnet18.a1_in1k"


def fill_as_main(cache, commit):
    (snapshot := cache / "snapshots" / commit).mkdir(parents=True)
    (snapshot / "config.json").write_text(json.dumps({"pretrained_cfg": {}}))
    (snapshot / "model.safetensors").touch()
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(commit)
    return snapshot


def test_the_pinned_revision_is_used_though_main_has_moved(cache):
    fill_as_main(cache, "a" * 40)
    config = model_file(RESNET, "config.json", None)
    assert config.parent.name == REVISIONS[RESNET]
    assert json.loads(config.read_text())["architecture"] == "resnet18"


def test_a_download_to_a_folder_asks_for_the_pinned_revision(cache, tmp_path, monkeypatch):
    monkeypatch.setitem(REVISIONS, RESNET, "0" * 40)
    with pytest.raises(CaptchaError, match="Cannot download"):
        fetch_model(RESNET, tmp_path / "models", ["config.json"])


@pytest.mark.parametrize("commit", [REVISIONS[RESNET], "a" * 40])
def test_a_cache_that_was_filled_without_a_revision_works_offline(commit, cache, monkeypatch, caplog):
    snapshot = fill_as_main(cache, commit)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert is_present(RESNET, None)
    assert model_file(RESNET, "model.safetensors", None).parent == snapshot
    assert ("not the pinned revision" in caplog.text) == (commit != REVISIONS[RESNET])
