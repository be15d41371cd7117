import io
import json

import msgspec
import pytest
from msgspec.structs import replace
from sqlalchemy import select

from captcha_server.db.schema import jobs
from captcha_server.db.study_tables import stimuli, studies
from captcha_server.studies import records
from tests.support.operators import refusal
from tests.support.pools import rows, work_once
from tests.support.studies import NOISY, read_study, ready_study, set_pictures_aside, small_design

SCENES = small_design(corpus="scenes", trials=1)


@pytest.fixture
def press(engine, operator):
    """Press a button of the design page, with some fields changed."""

    def post(action, status=303, **changes):
        stored = msgspec.to_builtins(read_study(engine).design)
        values = stored | {"conditions": [2], "questions": "", "one_room": ""} | changes
        return operator.post("studies/1", status, action=action, **values)

    return post


def store_as_before(engine, **fields):
    """Change a stored design in a way that only an earlier release allowed."""
    with engine.begin() as connection:
        design = connection.scalar(select(studies.c.design)) | fields
        connection.execute(studies.update().values(design={k: v for k, v in design.items() if v is not None}))


@pytest.mark.settings(solvers="timm/efficientnet_b0.ra_in1k@64")
def test_a_design_is_edited_until_it_opens_and_frozen_after(each_database, engine, settings, operator, press):
    set_pictures_aside(engine, {"ant": 6, "bee": 6})
    design = {
        "title": "<b>Mine</b>",
        "corpus": "study",
        "trials": 5,
        "choices": 2,
        "conditions": [msgspec.to_builtins(NOISY)],
    }

    def upload(design, status):
        return operator.post(
            "studies", status, design=(io.BytesIO(json.dumps(design).encode()), "design.json")
        )

    def save(status=303, **changes):
        return press("save", status, **changes)

    assert "from 1 to 200" in refusal(upload(design | {"trials": 0}, 422), "design")
    upload(design, 303)
    assert "needs 14 sources" in operator.get("studies/1")
    assert "1 to 11" in refusal(save(422, conditions=[]), "conditions")
    assert "stimuli first" in operator.post("studies/1", 422, action="open").text
    save(trials=2)
    for action in ("stimuli", "solvers"):
        operator.post("studies/1", action=action)
        work_once(engine, settings)
    save(consent="Other words")
    assert (read_study(engine).stage, len(read_study(engine).solver_rates)) == ("ready", 2)
    save(seed=5)
    assert (read_study(engine).stage, rows(engine, select(stimuli))) == ("draft", [])
    operator.post("studies/1", action="stimuli")
    work_once(engine, settings)
    operator.post("studies/1", action="open")
    assert "frozen" in save(422, places=99).text
    assert "Close the study" in operator.post("studies/1", 422, action="delete").text


@pytest.mark.parametrize("action", ["save", "stimuli", "preview", "open"])
def test_every_button_saves_the_edits_or_does_nothing(engine, press, action):
    ready_study(engine, SCENES)
    assert "from 1 to 200" in refusal(reply := press(action, 422, consent="Mine", trials=0), "trials")
    assert ">Mine</textarea>" in reply.text
    assert (read_study(engine).stage, rows(engine, select(jobs))) == ("ready", [])
    press(action, consent="Mine", one_room="on")
    assert read_study(engine).design == replace(SCENES, consent="Mine", one_room=True)
    assert read_study(engine).is_frozen == (action == "open")


@pytest.mark.parametrize("action", ["preview", "open"])
def test_edits_that_need_new_stimuli_are_saved_and_nothing_opens(engine, operator, press, action):
    ready_study(engine, SCENES)
    press(action, trials=2)
    assert "Make the stimuli first" in operator.get("studies/1")
    assert (read_study(engine).stage, read_study(engine).design.trials) == ("draft", 2)


def test_a_stale_tab_does_not_undo_newer_edits(engine, operator, press):
    ready_study(engine, SCENES)
    stale = operator.hidden_fields("studies/1", "Save")
    press("save", title="Newer")
    assert "changed elsewhere" in press("open", 422, title=SCENES.title, **stale).text
    assert (read_study(engine).stage, read_study(engine).design.title) == ("ready", "Newer")


def test_a_rule_that_cannot_fire_is_refused_but_a_stored_one_still_reads(
    engine, operator, press, cli, tmp_path
):
    ready_study(engine, SCENES)
    assert "nobody would be screened out" in refusal(press("save", 422, failed_checks=2), "failed_checks")
    store_as_before(engine, failed_checks=2)
    assert "nobody would be screened out" in operator.get("studies/1")
    assert "failed_checks" in press("open", 422).text
    cli("study", "export", 1, tmp_path / "out")
    assert "nobody would be screened out" in cli("study", "create", tmp_path / "out/design.json").stderr
    assert read_study(engine, 2).design == read_study(engine).design
    press("open", failed_checks=1)
    store_as_before(engine, failed_checks=2)
    for action in ("close", "open"):
        operator.post("studies/1", action=action)
    assert read_study(engine).stage == "open"


def test_stimuli_that_were_planned_with_too_few_names_do_not_open(engine, press):
    ready_study(engine, SCENES)
    store_as_before(engine, choices=None)
    assert "only 2 names" in refusal(press("open", 422), "choices")


def test_a_study_of_the_starter_emoji_runs_with_its_credit_but_no_new_one_does(engine, operator, press, app):
    ready_study(engine, SCENES)
    assert 'value="starter"' not in operator.get("studies/1")
    store_as_before(engine, corpus="starter")
    press("open", title="Still emoji")
    page = app.test_client().get(f"/study/{read_study(engine).slug}").text
    assert ("Twemoji" in page, "in front" in page) == (True, False)
    records.create_study(engine, read_study(engine).design)
    assert "starter emoji are gone" in operator.post("studies/2", 422, action="stimuli").text
