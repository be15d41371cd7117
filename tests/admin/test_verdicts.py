import json

import pytest

from captcha_server.audit.approval import Verdict, store_verdict
from captcha_server.challenges.free_passes import given_away
from captcha_server.challenges.sites import add_site, change_site, list_sites
from captcha_server.challenges.traffic import Slot, Totals, add_traffic, this_hour
from captcha_server.db.schema import tiles
from captcha_server.operations.site_verdicts import Level, read_state
from captcha_server.pool.recipe_book import activate_recipe, active_recipe, save_recipe
from captcha_server.pool.supplies import OWN, SCENES
from captcha_server.tasks.presence import report_presence
from tests.support.operators import record_audit, words_of
from tests.support.pools import add_pictures, stock_plain_scenes, stock_without_noise


@pytest.fixture
def site(engine):
    return add_site(engine, ["shop.example"])[0]


@pytest.fixture
def verdict(engine, settings, site):
    return lambda: read_state(engine, settings).verdicts[0]


def test_the_next_step_leads_from_an_empty_install_to_nothing(each_database, engine, settings, site, verdict):
    def said():
        return verdict().level, verdict().next_step.text.split()[0]

    assert said() == (Level.NOT_SERVING, "Start")
    report_presence(engine, settings)
    assert said() == (Level.NOT_SERVING, "Wait")
    stock_plain_scenes(engine)
    assert said() == (Level.NOT_MEASURED, "Run")
    record_audit(engine, SCENES, 0.1)
    assert said() == (Level.PARTLY_PROTECTED, "Set")
    change_site(engine, site.sitekey, difficulty="strict")
    assert said() == (Level.PROTECTED, "Put")
    assert "At strict difficulty, the best solver that anyone can download passes 1.0%" in str(verdict())
    with engine.begin() as connection:
        add_traffic(connection, {Slot(this_hour(), site.sitekey, 1): Totals(grids=1)})
    assert said() == (Level.PROTECTED, "Add")
    change_site(engine, site.sitekey, contact="help@shop.example")
    assert said() == (Level.PROTECTED, "Nothing")


def test_no_other_audit_reads_as_this_sites(engine, site, verdict, advance_clock):
    stock_plain_scenes(engine)
    record_audit(engine, SCENES, 0.01)
    assert verdict().level is Level.PROTECTED
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    assert (verdict().pool.supply, verdict().level) == (OWN, Level.NOT_MEASURED)

    other = save_recipe(engine, "other", active_recipe(engine).recipe)
    record_audit(engine, OWN, 0.01, other.id)
    activate_recipe(engine, other, site.sitekey)
    assert verdict().level is Level.NOT_MEASURED
    assert "default:1. Recipe other:1 is chosen, but has not taken over" in str(verdict())

    for go_stale in (lambda: add_pictures(engine, {"ant": 1}, first=50), lambda: advance_clock(31 * 86400)):
        record_audit(engine, OWN, 0.3)
        assert verdict().level is Level.NOT_PROTECTED
        go_stale()
        assert "audit of these tiles is out of date" in str(verdict())
        assert "solver" not in str(verdict()).partition("Next:")[0]


@pytest.mark.parametrize(("puzzle", "fine_tuned"), [("auto", None), ("always", 0.9)])
def test_a_gap_beside_the_best_solver_is_not_called_protected(engine, site, verdict, puzzle, fine_tuned):
    stock_plain_scenes(engine)
    record_audit(engine, SCENES, 0.01, fine_tuned=fine_tuned)
    change_site(engine, site.sitekey, puzzle=puzzle)
    assert verdict().level is Level.PARTLY_PROTECTED
    assert ("fine-tuned on scenes passes 90%" in str(verdict())) == bool(fine_tuned)
    assert verdict().ways[0].name == ("A fine-tuned solver" if fine_tuned else "Free passes")
    assert "More get in" not in str(verdict())


def test_own_pictures_take_the_strictest_difficulty_and_a_few_are_learnable(engine, verdict):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    record_audit(engine, OWN, 0.1)
    add_site(engine, ["bank.example"], difficulty="strict")
    assert (verdict().difficulty, verdict().solver_rate) == ("strict", pytest.approx(0.01))
    assert verdict().level is Level.PARTLY_PROTECTED
    assert verdict().next_step.text.startswith("Switch this site to scenes")


def test_scenes_that_stand_in_and_a_recipe_that_failed_are_named(engine, verdict):
    stock_plain_scenes(engine)
    add_pictures(engine, {"ant": 6, "bee": 4})
    assert "12 scenes with recipe default:1. It will take your own pictures once" in str(verdict())
    assert "bee needs 2 more" in verdict().next_step.text
    store_verdict(engine, SCENES, 1, Verdict(False, 0.9, 48, ""))
    assert verdict().level is Level.NOT_SERVING
    assert verdict().next_step.text == "Activate another recipe. default:1 was not approved for scenes."


def test_the_overview_the_site_and_the_list_agree(engine, site, verdict, operator, cli):
    stock_plain_scenes(engine)
    record_audit(engine, SCENES, 0.1)
    for page in ("", f"sites/{site.sitekey}"):
        for text in (verdict().level, *verdict().findings.values(), verdict().next_step.text):
            assert text in words_of(operator.get(page))
    assert cli("site", "list").stdout == f"{site.sitekey}  normal  shop.example\t{verdict()}\n"
    [listed] = json.loads(cli("site", "list", "--json").stdout)
    assert (listed["verdict"]["text"], listed["verdict"]["solver_rate"]) == (str(verdict()), 0.1)


def test_the_site_form_gives_each_supply_its_own_audit(engine, operator):
    stock_plain_scenes(engine)
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    record_audit(engine, SCENES, 0.02, fine_tuned=0.4)
    record_audit(engine, OWN, 0.15)
    scenes, _, own = words_of(operator.get("sites")).partition("Your own pictures, or else")
    assert "passes 2.0% of single grids, and a fine-tuned one 40%." in scenes
    assert "passes 15% of single grids." in own


def test_the_site_form_says_what_auto_gives_away(engine, settings, operator):
    one, hundred = (round(given_away(settings, addresses)) for addresses in (1, 100))
    assert f"up to {one} tokens an hour from one address, {hundred} from 100," in words_of(
        operator.get("sites")
    )
    operator.post("sites", 200, hostnames="shop.example", pictures="scenes", puzzle="auto")
    assert [(site.pictures, site.puzzle) for site in list_sites(engine)] == [("scenes", "auto")]


def test_the_overview_tells_of_surrogates_capacity_and_routes(engine, settings, site, operator):
    stock_plain_scenes(engine)
    report_presence(engine, settings, tiles_an_hour=900)
    page = words_of(operator.get(""))
    assert "made with stock surrogates" in page
    assert "Visitors an hour supported100" in page
    assert "faster than" not in page
    with engine.begin() as connection:
        connection.execute(tiles.update().where(tiles.c.id <= 5).values(tuning=1))
        add_traffic(connection, {Slot(this_hour(), site.sitekey, 1): Totals(grids=2424, passes=2424)})
        add_traffic(connection, {Slot(this_hour(), site.sitekey, 0): Totals(free_passes=70, proofs=3)})
    page = words_of(operator.get(""))
    for text in ("5 of 12 scenes", "faster than", "by grid2,424", "Free passes70", "Without pictures3"):
        assert text in page
