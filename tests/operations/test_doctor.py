import pytest
from sqlalchemy import select

from captcha_server.challenges.sites import add_site
from captcha_server.db.schema import tiles
from tests.support.pools import add_pictures, rows, stock_without_noise, use_quick_recipe
from tests.support.servers import serving


def findings(result):
    return {line.split()[0]: line.split(maxsplit=1)[1] for line in result.stdout.splitlines()}


def test_doctor_makes_a_tile_from_downloaded_models_and_keeps_none(
    each_database, engine, cli, tmp_path, monkeypatch
):
    add_pictures(engine, {"ant": 6, "bee": 6})
    use_quick_recipe(engine)
    stock_without_noise(engine)
    monkeypatch.setenv("CAPTCHA_SOLVERS", "timm/efficientnet_b0.ra_in1k")
    monkeypatch.setenv("CAPTCHA_MODELS_DIR", str(tmp_path / "models"))
    before = findings(cli("doctor", fails=True))
    assert "FAILED" in before["device"]
    assert "`models download`" in before["models"]
    assert len(cli("models", "download").stdout.splitlines()) == 3
    after = findings(cli("doctor"))
    assert "decodes to 128x128" in after["device"]
    assert [finding.split()[0] for finding in after.values()] == ["ok", "ok", "skipped", "ok", "ok"]
    assert len(rows(engine, select(tiles))) == 12


def test_doctor_names_an_empty_pool_and_an_absent_device(engine, cli, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    add_site(engine, ["example.com"])
    monkeypatch.setenv("CAPTCHA_DEVICE", "cuda:99")
    found = findings(cli("doctor", fails=True))
    assert "No challenge can be formed" in found["pool"]
    assert "cuda:99" in found["device"]


@pytest.mark.parametrize(
    ("trusted", "finding"), [("0", "own address"), ("1", "clients can choose their address")]
)
def test_doctor_finds_trust_in_a_proxy_that_is_not_there(engine, cli, monkeypatch, trusted, finding):
    monkeypatch.setenv("CAPTCHA_TRUSTED_PROXIES", trusted)
    with serving("--no-generator") as server:
        assert (
            finding in findings(cli("doctor", "--no-generator", "--url", server.url, fails=True))["proxies"]
        )
