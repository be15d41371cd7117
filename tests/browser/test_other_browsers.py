"""The main flows in Firefox and WebKit. Playwright needs its own builds of them, so this uses WebDriver."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from captcha_server.challenges.sites import add_site, change_site
from tests.browser.hosts import FIELD, Site, process, running
from tests.support.pools import right_answer
from tests.support.servers import eventually

webdriver = pytest.importorskip("selenium.webdriver")

# The one element that a selector matches, in the document or in any shadow root.
FIND = """
    const roots = [...document.querySelectorAll("*")].flatMap((element) => element.shadowRoot ?? []);
    return [document, ...roots].map((root) => root.querySelector(arguments[0])).find(Boolean);
"""


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def firefox(_):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or program("firefox-esr")
    options.add_argument("--headless")
    options.set_preference("network.proxy.type", 0)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


def webkit(stack):
    driver = program("WebKitWebDriver")
    screen = stack.enter_context(
        process(
            program("Xvfb"), "-displayfd", 1, "-screen", 0, "1024x1000x24", stdout=subprocess.PIPE, text=True
        )
    )
    display = f":{screen.stdout.readline().strip()}"
    environment = os.environ | {"DISPLAY": display, "no_proxy": "*", "WEBKIT_DISABLE_COMPOSITING_MODE": "1"}
    return webdriver.WebKitGTK(
        webdriver.WebKitGTKOptions(), webdriver.WebKitGTKService(driver, env=environment)
    )


class Browser:
    def __init__(self, driver, engine, site):
        self.driver, self.engine, self.site = driver, engine, site

    def find(self, selector):
        return eventually(lambda: self.driver.execute_script(FIND, selector))

    def open(self, *parts, **options):
        self.site.html = self.site.document(*parts, **options)
        self.driver.get(self.site.address)

    def open_grid(self):
        self.find("[role=checkbox]").click()
        self.driver.switch_to.frame(self.find("dialog[open] iframe"))
        self.find("[data-state=choosing]")

    def answer(self):
        tiles = [self.find(f"#tiles button:nth-child({number}) img") for number in range(1, 10)]
        jpegs = [tile.get_dom_attribute("src").split(",")[1] for tile in tiles]
        for place in right_answer(self.engine, self.find("#category").get_property("textContent"), jpegs):
            tiles[place].click()
        self.click_last("#verify")

    def click_last(self, selector):
        """A driver's own click fails if the frame goes away under it."""
        self.driver.execute_script("setTimeout(() => arguments[0].click(), 50)", self.find(selector))
        self.driver.switch_to.default_content()

    def route(self, field=FIELD):
        self.find("[aria-checked=true]")
        return self.site.verdict(self.find(field).get_property("value"))["route"]


@pytest.fixture(params=[firefox, webkit])
def other(request, app, engine, pool):
    with ExitStack() as stack:
        driver = stack.enter_context(request.param(stack))
        registered, secret = add_site(engine, ["127.0.0.1"])
        site = Site(app, stack.enter_context(running(app, "localhost")), registered.sitekey, secret)
        site.address = stack.enter_context(running(site.serve, "127.0.0.1", prefix=""))
        yield Browser(driver, engine, site)


@pytest.mark.settings(proof_hashes=8, proof_seconds=0)
def test_the_grid_going_back_the_proof_and_a_free_pass(other, engine):
    site = other.site
    site.other_pages["/sent"] = "<p id=sent>"
    fields = f"<textarea name=message></textarea>{site.widget()}<button id=send>Send</button>"
    other.open(f'<form action="/sent">{fields}</form>', loading="async")
    other.find("[name=message]").send_keys("A long letter")
    other.open_grid()
    other.answer()
    assert other.route() == "grid"

    other.driver.execute_script("window.keptInCache = true")
    other.find("#send").click()
    other.find("#sent")
    other.driver.back()
    other.find("[aria-checked=false]")
    values = [other.find(field).get_property("value") for field in ("[name=message]", FIELD)]
    assert values == ["A long letter", ""]
    # Under WebDriver, Firefox keeps no page in its back-forward cache.
    assert other.driver.name == "firefox" or other.driver.execute_script("return window.keptInCache")

    other.open(query="hl=he", loading="type=module")
    other.find("[dir=rtl]")
    other.open_grid()
    other.click_last("#no-pictures")
    assert other.route() == "proof"

    change_site(engine, site.sitekey, puzzle="auto")
    other.open(site.widget(kind="cf-turnstile"), "turnstile")
    assert other.route("[name=cf-turnstile-response]") == "free"
