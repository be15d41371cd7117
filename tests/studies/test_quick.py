import re

import pytest
import segno
from msgspec.structs import replace
from sqlalchemy import select

from captcha_server.challenges.sites import add_site
from captcha_server.db.schema import jobs
from captcha_server.db.study_tables import stimuli
from captcha_server.errors import CaptchaError
from captcha_server.pool.recipe_book import activate_recipe, save_recipe
from captcha_server.recipes import PRESETS
from captcha_server.studies.quick import quick_study
from captcha_server.studies.records import change_design, set_open
from tests.support.pools import add_pictures, rows, stock_plain_scenes, stock_without_noise, use_quick_recipe
from tests.support.studies import (
    Simulated,
    make_plain_stimuli,
    open_plain_study,
    read_study,
    set_pictures_aside,
)


def test_the_check_follows_what_the_site_serves_and_never_shows_its_own_pictures(engine):
    add_pictures(engine, {"ant": 7, "bee": 7})
    serving = use_quick_recipe(engine)
    stock_without_noise(engine)
    stock_plain_scenes(engine)
    activate_recipe(engine, save_recipe(engine, "unstocked", PRESETS["mim"]))
    add_site(engine, ["own.test"], pictures="own")
    of_scenes, _ = add_site(engine, ["scenes.test"], pictures="scenes")
    design = quick_study(engine, of_scenes.sitekey).design
    assert (design.corpus, design.task, design.conditions[0].recipe) == ("scenes", "grid", serving.recipe)
    with pytest.raises(CaptchaError, match=r"Set aside about 180 pictures.* There are 0"):
        quick_study(engine)


def test_starting_twice_gives_one_study_until_it_is_closed(engine, operator):
    for _ in range(2):
        assert operator.post("studies", quick="").location.endswith("studies/1/results")
    assert read_study(engine, 2) is None
    assert [job.order for job in rows(engine, select(jobs).filter_by(state="open"))] == [{"study_id": 1}]
    assert "opens as soon as" in operator.get("studies/1/results")
    make_plain_stimuli(engine, 1)
    assert read_study(engine).stage == quick_study(engine).stage == "open"
    set_open(engine, 1, False)
    assert (read_study(engine).stage, quick_study(engine).id) == ("closed", 2)


def test_a_check_that_was_edited_waits_to_be_opened(each_database, engine):
    study = quick_study(engine)
    change_design(engine, study.id, replace(study.design, consent="Ours"))
    assert read_study(engine, make_plain_stimuli(engine, study.id)).stage == "ready"


def test_the_qr_code_holds_the_link_and_nothing_else(engine, operator):
    link = f"https://example.test/prefix/study/{open_plain_study(engine, trials=1).slug}"
    [drawn] = re.findall(r'class="qrline".*? d="(.*?)"', segno.make_qr(link, error="M").svg_inline())
    assert drawn in operator.get(f"studies/1/qr.svg?link={link}")
    operator.get("studies/1/qr.svg?link=https://elsewhere.test/", 400)


def test_the_result_is_plain_and_names_what_people_miss(engine, app, operator, cli, advance_clock):
    study = open_plain_study(engine, task="grid", trials=2, practice=0, checks=0, one_room=True)
    hard = study.items[0]
    assert "appears when someone finishes" in operator.get("studies/1/results")

    def behave(trial, answer):
        advance_clock(20)
        missed = trial.condition and trial.item == 0
        return sorted(set(answer) ^ {8}) if missed else answer, {"time_ms": 6000 + 2000 * trial.condition}

    for slot in range(4):
        one = Simulated(study, lambda path, body: app.test_client().post(path, json=body).json)
        one.finish(one.send(action="consent"), slot, behave)
    printed, page = cli("study", "results", 1).stdout, operator.get("studies/1/results")
    assert "clean: 100% (74% to 100%) passed at the first try, in a median of 6.0 s" in printed
    assert re.search(r"noisy: 75% \(\d+% to 100%\) passed at the first try, in a median of 8.0 s", printed)
    assert f"{hard.words[0]!r}: missed 2 of 18 pictures with noise, and 0 of 18 without." in printed
    for text in (printed, page):
        assert "not clear whether the noise changes accuracy: -25" in text
        assert "raises time: +2.0" in text
    assert all(text in page for text in ("74% to 100%", "2 of 18", f"stimuli/{hard.sources[8]}/1"))


def test_the_command_makes_the_stimuli_opens_the_study_and_prints_its_link(engine, app, cli):
    set_pictures_aside(engine, {"cup": 75, "hat": 75})
    add_pictures(engine, {"ant": 7, "bee": 7}, first=1000)
    use_quick_recipe(engine, steps=1, easing=0)
    stock_without_noise(engine)
    assert "as a URL" in cli("study", "quick", "--address", "example.test", fails=True).stderr
    printed = cli("study", "quick", "--address", "https://example.test/captcha/").stdout
    study = read_study(engine)
    assert f"https://example.test/captcha/study/{study.slug}\n" in printed
    assert "█" in printed
    assert {name for (name,) in rows(engine, select(stimuli.c.category))} == {"cup", "hat"}
    one = Simulated(study, lambda path, body: app.test_client().post(path, json=body).json)
    assert one.finish(one.send(action="consent"), 0)["screen"] == "finished"
    assert "only on this computer" in cli("study", "quick").stdout
    assert read_study(engine, 2) is None
