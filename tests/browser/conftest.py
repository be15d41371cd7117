import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from captcha_server.challenges.sites import add_site
from tests.browser.hosts import HOSTILE, Host, running
from tests.support.pictures import encoded, picture
from tests.support.pools import add_files, stock_without_noise

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        # Unlike localhost, these names are not secure contexts, so pages get no crypto.subtle.
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome"),
            args=["--host-resolver-rules=MAP *.test 127.0.0.1", "--no-proxy-server"],
        )


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True, locale="en-GB") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        assert not faults


@pytest.fixture
def pool(engine):
    names = [HOSTILE, f"{HOSTILE} too"]
    add_files(engine, {f"{names[seed % 2]}/{seed}.png": encoded(picture(seed)) for seed in range(12)})
    stock_without_noise(engine)


@pytest.fixture
def host(page, app, engine, pool):
    site, secret = add_site(engine, ["site.test"], contact="https://site.test/contact")
    with running(app, "captcha.test") as server:
        host = Host(page, engine, app, server, site.sitekey, secret)
        with running(host.serve, "site.test", prefix="") as host.address:
            yield host
