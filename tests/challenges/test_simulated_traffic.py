"""What an `auto` site does for people and gives to bots. benchmarks/abuse.py runs the same at more sizes."""

import pytest

from benchmarks import simulation
from benchmarks.simulation import Tally
from captcha_server.challenges.free_passes import given_away
from captcha_server.challenges.sites import Site
from captcha_server.challenges.ways_in import ways_in

pytestmark = pytest.mark.sqlite


def test_95_percent_of_a_calm_days_visits_see_no_grid():
    total = sum(simulation.calm_day(1500).values(), Tally())
    assert total["free"] >= 0.95 * total["visits"] > 1400


def test_a_busy_site_learns_its_level_from_five_minutes_of_grids():
    with simulation.simulating(puzzle="auto") as site:
        site.start(site.passers_by(1000, tally := Tally()))
        site.run(1000)
        assert tally["free"] < 0.8 * tally["visits"]
        tally.clear()
        site.run(3600)
    assert tally["free"] == tally["visits"] > 900


@pytest.mark.parametrize("pause", [1, 120])
def test_a_client_that_repeats_gets_a_grid_within_ten_passes(pause):
    assert 8 <= simulation.passes_before_a_grid(pause) < 10


@pytest.mark.parametrize("people", [20, 1000])
def test_a_flood_turns_the_site_to_grids_in_seconds_and_it_recovers_unaided(people):
    turned, recovered, tokens = simulation.flood(people, a_second=50, seconds=8)
    assert (turned < 5, recovered <= 300, tokens < 200) == (True, True, True)


@pytest.mark.parametrize(("addresses", "pause"), [(1, 60), (100, 15), (10_000, 10)])
def test_the_dashboards_figure_is_what_a_patient_bot_gets(settings, addresses, pause):
    got = simulation.free_tokens_an_hour(addresses, pause, hours=1)
    assert got == pytest.approx(given_away(settings, addresses), rel=0.05)


def test_a_bot_beside_people_cannot_raise_its_share_hour_by_hour(settings):
    assert simulation.free_tokens_an_hour(10_000, 6, people_an_hour=60, hours=3) < given_away(
        settings, 10_000, 60
    )


def test_free_passes_are_an_auto_sites_cheapest_way_in(settings):
    always, auto = (Site("", [], puzzle=puzzle) for puzzle in ("always", "auto"))
    free, *others = ways_in(settings, auto, auto.level, solver_rate=0.05)
    assert (free.name, free.tokens_an_hour) == ("Free passes", 240)
    assert others == ways_in(settings, always, always.level, solver_rate=0.05)
