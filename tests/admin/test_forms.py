import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from captcha_server.challenges import sites
from captcha_server.challenges.sites import add_site, change_site, list_sites, site_by_secret
from captcha_server.db.schema import jobs, spent
from captcha_server.errors import SettingError
from captcha_server.operations.accounts import new_set_up_key
from captcha_server.resources import TEMPLATES
from captcha_server.web.admin import resending
from captcha_server.web.admin.forms import posted_number
from tests.support.operators import PASSWORD, Operator, refusal
from tests.support.pools import rows


def secret_in(reply):
    return re.search(r'id="secret">(\w+)', reply.text)[1]


def test_a_double_click_makes_one_site_and_both_replies_show_its_secret(
    each_database, app, engine, operator, monkeypatch
):
    form = operator.hidden_fields("sites", "Add site") | {"hostnames": "shop.example"}
    second_is_waiting, add = threading.Event(), sites.add_site
    monkeypatch.setattr(resending.time, "sleep", lambda _: second_is_waiting.set())
    monkeypatch.setattr(sites, "add_site", lambda *a, **k: second_is_waiting.wait(20) and add(*a, **k))
    with ThreadPoolExecutor() as threads:
        [secret] = set(threads.map(lambda _: secret_in(operator.post("sites", 200, **form)), range(2)))
    with engine.connect() as connection:
        assert list_sites(engine) == [site_by_secret(connection, secret)]
    assert secret not in str(rows(engine, select(spent)))


def test_a_form_that_is_edited_or_shown_anew_is_sent_anew(engine, operator):
    form = operator.hidden_fields("sites", "Add site")
    operator.post("sites", 422, **form, hostnames="*")
    assert not rows(engine, select(spent))
    for hostname in ("a.example", "b.example", "a.example"):
        operator.post("sites", 200, **form, hostnames=hostname)
    operator.post("sites", 200, **operator.hidden_fields("sites", "Add site"), hostnames="a.example")
    assert [site.hostnames for site in list_sites(engine)] == [["a.example"], ["b.example"], ["a.example"]]


def test_a_second_copy_gets_the_same_redirect_and_starts_no_second_job(engine, operator):
    form = operator.hidden_fields("audit", "Start an audit") | {"sample": "12"}
    assert len({operator.post("audit", **form).location for _ in range(2)}) == 1
    assert len(rows(engine, select(jobs))) == 1


@pytest.mark.parametrize("first_reply_arrives", [True, False])
def test_setting_up_twice_signs_in(app, engine, first_reply_arrives):
    path, operator = f"set-up?key={new_set_up_key(engine)}", Operator(app)
    form = operator.hidden_fields(path, "Create and sign in") | {"name": "ada", "password": PASSWORD}
    before = operator.client.get_cookie("captcha-dashboard").value
    operator.post(path, **form)
    if not first_reply_arrives:
        operator.client.set_cookie("captcha-dashboard", before)
    operator.post(path, **form)
    assert "Signed in as ada" in operator.get("")


def test_every_form_that_posts_has_an_id():
    for file in (TEMPLATES / "admin").glob("*.html"):
        for form in re.findall(r'<form[^>]*method="post".*?</form>', file.read_text(), re.DOTALL):
            assert re.search(r"csrf\(\)|site_fields|sign_out", form), file.name


@pytest.mark.parametrize(
    ("whole", "readings"),
    [
        (False, {".5": 0.5, "0,5": 0.5, ",5": 0.5, " +2. ": 2, "0,125": 0.125, "1.500": 1.5, "1E-3": 0.001}),
        (False, {"\N{MINUS SIGN}.25": -0.25, "\uff10\uff0e\uff15": 0.5, "1,234.5": 1234.5}),
        (True, {"007": 7, "2.0": 2, "1,000": 1000, "10\N{NO-BREAK SPACE}000": 10_000, "2,5": 2.5}),
        (False, dict.fromkeys(["", ".", "nan", "inf", "1,2,3", "1 2", "1e999", "half"])),
    ],
)
def test_numbers_are_read_as_people_type_them(app, whole, readings):
    for text, number in readings.items():
        with app.test_request_context(method="POST", data={"n": text}):
            assert posted_number("n", whole=whole) == number, text


@pytest.mark.parametrize(("text", "whole"), [("1,500", False), ("1.500", True)])
def test_a_number_with_two_readings_is_refused(app, text, whole):
    request = app.test_request_context(method="POST", data={"n": text})
    with request, pytest.raises(SettingError, match=r"could mean 1500 or 1\.5"):
        posted_number("n", whole=whole)


def test_a_stale_tab_undoes_nothing_and_keeps_what_was_typed(engine, operator):
    site, _ = add_site(engine, ["shop.example"])
    path = f"sites/{site.sitekey}"
    typed = {
        "hostnames": "shop.example",
        "difficulty": "normal",
        "proof_route": "on",
        "contact": "me@a.example",
    }
    form = operator.hidden_fields(path, "Save") | typed
    newer = change_site(engine, site.sitekey, difficulty="strict", proof_route=False, contact="you@a.example")

    mistyped = operator.post(path, 422, **form | {"hostnames": "*"})
    page = operator.post(path, 422, **form).text
    assert list_sites(engine) == [newer]
    assert "changed elsewhere after you opened" in mistyped.text
    assert 'value="me@a.example"' in page
    assert "Changed elsewhere to “mailto:you@a.example”" in page
    assert 'value="strict" selected' in page
    assert 'name="proof_route" checked' not in page

    fresh = operator.hidden_fields(path, "Save") | typed
    assert "wildcard" in refusal(operator.post(path, 422, **fresh | {"hostnames": "*"}), "hostnames")
    operator.post(path, **fresh)
    assert list_sites(engine)[0].contact == "mailto:me@a.example"
