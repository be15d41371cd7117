"""Forward authentication, with the files in deploy/protect, real proxies and a small app."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from werkzeug import Request, Response

from captcha_server.challenges.sites import add_site
from captcha_server.protect.rules import change_rules
from tests.browser.hosts import Person, axe_findings, running
from tests.support.proxies import PROTECTING, guarding, nginx
from tests.support.servers import serving

pytestmark = pytest.mark.settings(trusted_proxies=1)

DEEP_LINK = "/notes/caf%C3%A9?q=a%26b&next=//elsewhere.test#part"


@pytest.fixture
def small_app():
    """Its address, and the requests that reached it."""
    reached = []

    @Request.application
    def serve(request):
        reached.append((request.method, request.path, request.form.get("note")))
        form = "<form method=post action=/save><textarea name=note></textarea><button>Save</button></form>"
        return Response(f"<link rel=icon href=data:,><h1>The app</h1>{form}", mimetype="text/html")

    with running(serve, "127.0.0.1", prefix="") as url:
        yield url.removeprefix("http://"), reached


def sees_the_app(page, url):
    expect(page.get_by_role("heading")).to_have_text("The app")
    assert page.url == url


def pass_the_grid(page, engine):
    page.get_by_role("checkbox").click()
    Person(page, engine).answer()


def visit_through(front, page, engine, reached):
    assert front.ask("/robots.txt")[0] == 200
    assert "pass-required" in front.ask("/private", "POST", "note=a")[1]
    assert "not sent" in front.ask("/private", "POST", "note=a", Accept="text/html")[1]
    forged = {"X_Forwarded_Uri": "/robots.txt", "X_Forwarded_For": "10.0.0.1", "X_Forwarded_Host": "a.test"}
    status, body = front.ask("/private", **forged)
    assert (status, "pass-required" in body) == (401, True)
    for path in ("/.well-known/../private", "/.well-known/%2e%2e/private", "/.captcha/../private"):
        assert front.ask(path)[0] in (401, 404)
    for path in ("/.captcha/admin/", "/.captcha/../admin/", "/private/../.captcha/1/api.js"):
        assert "Sign in" not in front.ask(path)[1]
    assert {path for _, path, _ in reached} == {"/robots.txt"}

    assert page.goto(front.url + DEEP_LINK).status == 401
    pass_the_grid(page, engine)
    sees_the_app(page, front.url + DEEP_LINK)
    page.get_by_role("textbox").fill("A note")
    page.get_by_role("button").click()
    sees_the_app(page, f"{front.url}/save")
    assert reached[-1] == ("POST", "/save", "A note")

    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Lax")
    statuses = [front.ask("/private", Cookie=f"{cookie['name']}={cookie['value']}")[0] for _ in range(45)]
    assert statuses == 38 * [200] + 7 * [401]  # The browser used two.


def test_each_proxy_guards_the_app(each_database, engine, pool, page, small_app, tmp_path, subtests):
    """With one node on SQLite, and with two on PostgreSQL."""
    sitekey, (address, reached) = add_site(engine, ["localhost"])[0].sitekey, small_app
    change_rules(engine, sitekey, open=["/robots.txt", "/.well-known/", "10.0.0.0/8"], requests=40)
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(serving("--no-generator", "--workers", "1")).url.removeprefix("http://")
            for _ in range(1 if engine.dialect.name == "sqlite" else 2)
        ]
        for proxy in PROTECTING:
            reached.clear()
            page.context.clear_cookies()
            with (
                subtests.test(proxy.__name__),
                guarding(proxy, tmp_path / proxy.__name__, sitekey, address, nodes) as front,
            ):
                visit_through(front, page, engine, reached)


@pytest.fixture
def protected(app, engine, pool, small_app, tmp_path):
    """Call it with a site's options for the address of the app behind nginx."""
    with ExitStack() as stack:

        def start(**options):
            sitekey = add_site(engine, ["localhost"], contact="help@example.com", **options)[0].sitekey
            change_rules(engine, sitekey, ask=["/login"])
            node = stack.enter_context(running(app, "127.0.0.1", prefix="")).removeprefix("http://")
            return stack.enter_context(guarding(nginx, tmp_path / "nginx", sitekey, small_app[0], [node])).url

        yield start


def test_a_form_that_lacks_a_pass_is_not_sent_and_not_lost(protected, page, engine, small_app):
    url, (_, reached) = protected(), small_app
    page.goto(f"{url}/.well-known/form")
    page.get_by_role("textbox").fill("A long note")
    page.get_by_role("button").click()
    expect(page.locator("#message")).to_contain_text("Your form was not sent")
    assert axe_findings(page) == []
    pass_the_grid(page, engine)
    page.get_by_role("button", name="Go back").click()
    expect(page.get_by_role("textbox")).to_have_value("A long note")
    assert "POST" not in [method for method, *_ in reached]
    page.get_by_role("button").click()
    sees_the_app(page, f"{url}/save")
    assert reached[-1] == ("POST", "/save", "A long note")


def test_a_browser_without_scripts_or_cookies_is_told_so(protected, browser, page):
    url = protected()
    with browser.new_context(ignore_https_errors=True, java_script_enabled=False, locale="de") as context:
        (scriptless := context.new_page()).goto(url)
        assert "benötigt JavaScript" in scriptless.locator("noscript strong").inner_text()
    page.goto(url)
    page.context.new_cdp_session(page).send("Emulation.setDocumentCookieDisabled", {"disabled": True})
    page.reload()
    expect(page.locator("#message")).to_contain_text("needs a cookie")
    expect(page.get_by_role("checkbox")).to_have_count(0)
    expect(page.get_by_role("link")).to_have_attribute("href", "mailto:help@example.com")


def test_an_auto_site_passes_unseen_except_where_it_always_asks(protected, page, engine):
    url = protected(puzzle="auto")
    page.goto(url + DEEP_LINK)
    sees_the_app(page, url + DEEP_LINK)
    assert page.goto(f"{url}/login").status == 401
    pass_the_grid(page, engine)
    sees_the_app(page, f"{url}/login")


def test_a_pass_that_is_not_accepted_makes_no_loop(protected, page):
    def lose_the_cookie(route):
        reply = route.fetch()
        if route.request.method == "GET":
            page.context.clear_cookies()
        route.fulfill(response=reply)

    url = protected(puzzle="auto")
    page.route("**/pass", lose_the_cookie)
    page.goto(url)
    expect(page.locator("#message")).to_contain_text("asked again")
    expect(page.get_by_role("checkbox")).to_have_attribute("aria-busy", "false")
    page.unroute("**/pass")
    page.get_by_role("checkbox").click()
    sees_the_app(page, f"{url}/")
