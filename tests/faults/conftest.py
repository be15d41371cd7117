import pytest
from PIL import Image

from captcha_server.challenges.sites import add_site
from tests.faults.crowd import TINTS
from tests.support.pictures import encoded, picture
from tests.support.pools import add_files, stock_without_noise, use_quick_recipe


@pytest.fixture
def keys(engine, monkeypatch):
    """A site whose pool serves. Its categories differ in colour, so that the crowd can see the answers."""
    monkeypatch.setenv("CAPTCHA_TRUSTED_PROXIES", "1")
    monkeypatch.setenv("CAPTCHA_GRID_HASHES", "1")
    files = {
        f"{name}/{index}.png": encoded(
            Image.blend(picture([index, ord(name[0])]), Image.new("RGB", (160, 120), name), 0.5)
        )
        for name in TINTS
        for index in range(30)
    }
    add_files(engine, files)
    use_quick_recipe(engine)
    stock_without_noise(engine)
    site, secret = add_site(engine, ["localhost"])
    return site.sitekey, secret


@pytest.fixture
def log(tmp_path):
    """Standard error for the processes under test. Call `says` to read it."""
    with (tmp_path / "log").open("a") as file:
        file.says = (tmp_path / "log").read_text
        yield file
