import json
import random

import pytest
from sqlalchemy import select

from captcha_server.challenges import limits
from captcha_server.db.schema import buckets, metadata
from tests.support.pools import rows
from tests.support.visits import Visit, hashes, solved

pytestmark = pytest.mark.usefixtures("advance_clock")
FIRST_PRICE = 64


def crowd(visit, count):
    return [visit.at(f"10.{number // 250}.{number % 250}.1") for number in range(count)]


def test_a_grid_needs_real_work_which_buys_only_that_grid(visit):
    work = visit.work()
    numbers = work["solution"]
    unlucky = min(set(range(100)) - set(numbers))
    for solution in ([], numbers[:7], numbers[:1] * 8, [*numbers[:7], unlucky]):
        assert visit.ask("challenge", **work | {"solution": solution}) == {"error": "wrong-solution"}
    assert "tiles" in visit.ask("challenge", **work)
    assert visit.ask("challenge", **work) == {"error": "already-answered"}


def test_abandoned_grids_raise_the_work_to_a_ceiling_and_time_lowers_it(each_database, visit, advance_clock):
    grids = [visit.grid() for _ in range(14)]
    prices = [hashes(grid["next"]) for grid in grids]
    assert prices == sorted(prices)
    assert (prices[1], prices[-1]) == (FIRST_PRICE, 32 * FIRST_PRICE)
    assert [grid["steps"] for grid in grids] == [1] * 4 + [2] * 10
    assert visit.at("192.0.2.2").price() < 1.1 * FIRST_PRICE
    advance_clock(30 * 60)
    assert (visit.price(), visit.grid()["steps"]) == (FIRST_PRICE, 1)


def test_saved_up_puzzles_and_grids_do_not_escape_a_step_up(visit):
    cheap, early = visit.work(), visit.grid()
    for _ in range(5):
        visit.grid()
    assert visit.ask("challenge", **cheap) == {"error": "more-work"}
    reply = visit.at("192.0.2.99").answer(early)
    assert (early["steps"], reply["unfinished"], "token" in reply) == (1, True, False)


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("second", [True, False])
def test_two_grids_are_graded_together(visit, engine, app, first, second):
    strict = Visit.to_new_site(engine, app, difficulty="strict")
    reply, opposite = (strict.answer(strict.grid(), rightly) for rightly in (first, not first))
    assert (reply["unfinished"], len(reply["history"])) == (opposite["unfinished"], len(opposite["history"]))
    grid = strict.grid(history=reply["history"])
    assert (grid["step"], grid["steps"]) == (2, 2)
    assert strict.grid(history=reply["history"]) == {"error": "already-answered"}
    assert ("token" in strict.answer(grid, second)) == (first and second)


def test_a_site_that_many_clients_fail_steps_up_for_all_until_people_pass(visit, engine, app):
    steps = [client.grid()["steps"] for client in crowd(visit, 60)]
    assert steps == [1] * 50 + [2] * 10
    assert visit.price() >= 4 * FIRST_PRICE
    assert Visit.to_new_site(engine, app).grid()["steps"] == 1
    for _ in range(6):
        visit.token()
    assert visit.grid()["steps"] == 1


def test_work_rises_with_load_even_when_everyone_passes(visit, monkeypatch):
    monkeypatch.setattr(limits, "_CROWD_GRIDS_A_DOUBLING", 20)
    for client in crowd(visit, 20):
        client.token()
    assert visit.price() == 2 * FIRST_PRICE


def test_a_crowd_behind_one_address_all_pass_despite_its_mistakes(visit, advance_clock):
    luck, prices = random.Random(0), []
    for _ in range(60):
        reply = {"history": ""}
        while "token" not in reply:
            advance_clock(2)
            grid = visit.grid(history=reply["history"])
            prices.append(hashes(grid["next"]))
            reply = visit.answer(grid, rightly=luck.random() < 0.7)
    assert sorted(prices)[len(prices) // 2] <= 1.1 * FIRST_PRICE


def test_one_client_sets_the_terms_of_neither_its_site_nor_its_network(
    each_database, visit, advance_clock, monkeypatch
):
    monkeypatch.setattr(limits, "_MOST_DOUBLINGS", 2)  # It spares the test the bot's work.
    for _ in range(120):
        visit.grid()
        advance_clock(5)
    for person in (visit.at("192.0.2.2"), visit.at("203.0.113.1")):
        assert (person.price() < 1.1 * FIRST_PRICE, person.grid()["steps"]) == (True, 1)


@pytest.mark.parametrize("address", ["2001:db8:0:{:x}::1", "198.51.100.{}"])
def test_one_network_steps_up_itself_and_not_its_site(visit, advance_clock, address, monkeypatch):
    monkeypatch.setattr(limits, "_CROWD_GRIDS_A_DOUBLING", 150)
    steps = [visit.at(address.format(number)).grid()["steps"] for number in range(250)]
    assert steps == [1] * 24 + [2] * 226
    assert (visit.price() < 2 * FIRST_PRICE, visit.grid()["steps"]) == (True, 1)


@pytest.mark.settings(grid_hashes=8)
def test_a_flood_raises_its_own_price_and_a_person_at_its_address_still_passes(visit, monkeypatch):
    monkeypatch.setattr(limits, "_CLIENT_BURST", 10)
    monkeypatch.setattr(limits, "_CLIENT_GRIDS_A_DOUBLING", 3)
    for _ in range(10):
        visit.token()
    cheap = visit.work()
    for _ in range(25):
        visit.token()
    assert visit.price() == 128 * 8
    assert visit.ask("challenge", **cheap) == {"error": "more-work"}
    for _ in range(35):
        visit.grid()
    assert visit.price() == 128 * 8
    assert visit.verify(visit.token())["success"]


@pytest.mark.parametrize(
    ("address", "other", "same"),
    [
        ("2001:db8:1:2::1", "2001:db8:1:2:ffff::9", True),
        ("2001:db8:1:2::1", "2001:db8:1:3::1", False),
        ("::ffff:192.0.2.1", "192.0.2.1", True),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", False),
        ("192.0.2.1:5000", "192.0.2.1:5001", True),
        ("nonsense", "", True),
    ],
)
def test_who_counts_as_one_client(visit, address, other, same):
    for _ in range(4):
        visit.at(address).grid()
    assert (visit.at(other).price() >= 2 * FIRST_PRICE) == same


@pytest.mark.parametrize(
    "trusted", [False, pytest.param(True, marks=pytest.mark.settings(trusted_proxies=1))]
)
def test_a_forwarded_address_counts_only_from_a_trusted_proxy(visit, app, trusted):
    def post(path, body, address):
        return app.test_client().post(path, json=body, headers={"X-Forwarded-For": address}).json

    visit.post = post
    for number in range(4):
        visit.at(f"10.0.0.{number}, 192.0.2.1").grid()  # Whatever a client sends comes first.
    assert visit.at("192.0.2.1").price() >= 2 * FIRST_PRICE
    assert (visit.at("192.0.2.2").price() >= 2 * FIRST_PRICE) != trusted


def test_no_address_is_stored(visit, engine):
    visit.grid()
    assert rows(engine, select(buckets))
    assert visit.address not in repr([rows(engine, select(table)) for table in metadata.tables.values()])


def test_site_options_take_effect_at_once_and_a_contact_cannot_run_a_script(visit, cli):
    sitekey = visit.asking["sitekey"]
    cli("site", "set", sitekey, "--difficulty", "Strict", "--contact", "help@example.com")
    assert json.loads(cli("site", "set", sitekey, "--no-proof-route").stdout)["difficulty"] == "strict"
    offer = visit.ask("puzzle")
    assert (offer["contact"], offer["proof_route"]) == ("mailto:help@example.com", False)
    assert visit.ask("proof", **solved(offer["task"])) == {"error": "no-proof-route"}
    assert visit.grid()["steps"] == 2
    assert (
        "A contact is" in cli("site", "set", sitekey, "--contact", "javascript:alert(1)", fails=True).stderr
    )
