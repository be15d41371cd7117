import csv
import io
import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from sqlalchemy import func, select

from captcha_server.corpus.editing import remove_where
from captcha_server.db.schema import sources
from captcha_server.db.study_tables import participants, responses, stimuli
from captcha_server.studies.analysis import analyse
from captcha_server.studies.trials import count_exclusions
from captcha_server.tasks.worker import Worker
from tests.support.operators import refusal
from tests.support.pools import add_pictures, rows
from tests.support.servers import serving
from tests.support.studies import (
    NOISY,
    Simulated,
    newest_place,
    open_study,
    read_study,
    set_pictures_aside,
    trial_at,
)

SHORT = {"trials": 2, "practice": 1, "checks": 1, "failed_checks": 0}
CODES = {"finished_code": "DONE", "no_consent_code": "NO", "screened_out_code": "OUT"}


@pytest.fixture
def opened(engine, settings):
    set_pictures_aside(engine, {"ant": 12, "bee": 12})
    return lambda **design: open_study(engine, settings, **SHORT | CODES | design)


@pytest.fixture
def person(app):
    def post(path, body):
        return app.test_client().post(path, json=body).json

    return lambda study, *identity: Simulated(study, post, *identity)


def take_part(engine, one, **how):
    return one.finish(one.send(action="consent"), newest_place(engine), **how)


def wrong(answer):
    return [1 - answer[0]]


def test_stimuli_are_made_with_no_admission_and_outlive_their_sources(opened, engine, person):
    add_pictures(engine, {"live": 6, "too": 6})
    study = opened()
    made = rows(engine, select(*stimuli.c["source", "condition", "category", "l2"]))
    main = {key for item in study.plan.items[2:] for key in item.sources}
    assert all({(key, 0), (key, 1)} <= {row[:2] for row in made} for key in main)
    assert {row.category for row in made} == {"ant", "bee"}
    assert min(row.l2 for row in made if row.condition) > max(row.l2 for row in made if not row.condition)
    remove_where(engine, sources.c.id > 0)
    assert take_part(engine, person(study))["code"] == "DONE"


def test_conditions_matched_on_fooling_are_lossless(opened, engine):
    opened(matched_on="fooling", trials=1)
    made = rows(engine, select(stimuli))
    assert all(row.picture.startswith(b"\x89PNG") for row in made)
    assert {row.l2 for row in made if not row.condition} == {0}
    assert any(row.l2 for row in made)


def test_consent_comes_first_and_the_page_never_holds_an_answer(opened, engine, person):
    one = person(opened())
    assert (one.send(), one.send(action="decline")) == (
        {"screen": "consent"},
        {"screen": "declined", "code": "NO"},
    )
    assert one.respond({"position": 0}, [0]) == {"screen": "consent"}
    assert not rows(engine, select(participants))
    practice = one.send(action="consent")
    assert set(practice) == {"screen", "position", "of", "pause", "words", "pictures"}
    first = one.respond(practice, wrong(trial_at(one.study, 0, 0)[1]))
    assert (first["was_right"], first["pause"]) == (False, "practised")
    assert "was_right" not in one.respond(first, [0])


def test_a_message_that_arrives_twice_or_early_counts_once(each_database, opened, engine, person):
    one = person(opened(), "PID1")
    first = one.send(action="consent")
    assert one.send(action="consent") == one.respond({"position": 3}, [0]) == first
    second = one.respond(first, [0], time_ms=5)
    assert one.respond(first, [1], time_ms=9)["position"] == second["position"] == 1
    assert rows(engine, select(responses.c.time_ms).order_by(responses.c.position)) == [(5,), (None,)]
    elsewhere = person(one.study, "PID1")
    assert elsewhere.finish(elsewhere.send(), 0)["screen"] == "finished"
    assert person(one.study, "PID1").send(action="consent")["screen"] == "finished"
    assert len(rows(engine, select(responses))) == 6


def test_freed_places_are_refilled_so_that_the_balance_holds(
    each_database, opened, engine, person, advance_clock
):
    study = opened(places=4, one_room=True)
    idle, careless, leaver = (person(study) for _ in range(3))
    idle.send(action="consent")
    screens = [one.send(action="consent") for one in (careless, leaver)]
    take_part(engine, person(study))
    assert person(study).send(action="consent") == {"screen": "full"}
    assert careless.finish(screens[0], 1, lambda _, answer: (wrong(answer), {}))["code"] == "OUT"
    leaver.finish(screens[1], 2)
    assert leaver.send(action="withdraw")["screen"] == leaver.send(action="consent")["screen"] == "withdrawn"
    assert not rows(engine, select(responses).where(responses.c.participant_id == 3))
    advance_clock(31 * 60)
    for _ in range(3):
        take_part(engine, person(study))
    assert (person(study).send(action="consent")["screen"], idle.send()["screen"]) == ("full", "abandoned")
    assert sorted(
        rows(engine, select(participants.c.place).where(participants.c.standing == "finished"))
    ) == [(0,), (1,), (2,), (3,)]


def test_a_preview_records_nothing_and_needs_its_key(opened, engine, person, operator, app):
    study = opened()
    key = re.search(r"\?preview=\w+", operator.get("studies/1"))[0]
    one = person(study, "", key)
    assert one.finish(one.send(action="consent"), 0)["screen"] == "finished"
    assert not rows(engine, select(participants)) + rows(engine, select(responses))
    assert app.test_client().get(f"/study/{study.slug}?preview=guess").status_code == 404


def test_exclusions_follow_the_rules_and_the_export_is_inert(
    each_database, opened, engine, person, operator, cli, tmp_path, advance_clock
):
    study = opened(trials=4, fastest_ms=200, slowest_ms=5000, questions=("Anything else?",), rating="Noisy?")
    faults = iter(
        [{"time_ms": 100}, {"time_ms": 6000}, {"time_ms": 20_000}, {"hidden": True}, {"repeated": True}]
    )

    def behave(trial, answer):
        advance_clock(10)
        measured = {
            "time_ms": 1000 + 500 * trial.condition,
            "rating": 1 + trial.condition,
            "clicks": [[3, -1]],
        }
        missed = trial.kind == "main" and trial.item == 2
        return wrong(answer) if missed else answer, measured | (
            next(faults, {}) if trial.kind == "main" else {}
        )

    for number in range(4):
        one = person(study, f"=PID{number}")
        assert take_part(engine, one, behave=behave)["screen"] == "questions"
        one.send(answers=['=HYPERLINK("x");@SUM(1), é'])
    with engine.connect() as connection:
        assert count_exclusions(connection, study) == dict.fromkeys(
            ["too fast", "too slow", "impossible time", "tab hidden", "shown twice"], 1
        )
        results = analyse(connection, study)
    assert [condition.seconds.value for condition in results.conditions] == [1, 1.5]
    assert results.conditions[1].seconds_gain == (0.5, 0.5, 0.5)
    assert {picture.source for picture in results.hardest} == set(study.plan.items[2].sources)
    assert "17.3 s at 81%" in operator.get("studies/1/results")

    cli("study", "export", 1, tmp_path)
    assert sorted(file.name for file in tmp_path.glob("*.*")) == ["codebook.csv", "design.json", "trials.csv"]
    text = (tmp_path / "trials.csv").read_text("utf-8-sig")
    assert (
        operator.client.get("/admin/studies/1/files/trials.csv").data
        == (tmp_path / "trials.csv").read_bytes()
    )
    trials = list(csv.DictReader(io.StringIO(text)))
    assert (len(trials), "PID" in text) == (40, False)
    assert {(row["question1"], row["clicks"]) for row in trials} == {
        ("'=HYPERLINK(\"x\");'@SUM(1), é", "[[3.0, 0]]")
    }
    assert [row[0] for row in csv.reader((tmp_path / "codebook.csv").read_text("utf-8-sig").splitlines())][
        1:
    ] == list(trials[0])
    assert "'=PID0,finished" in operator.get("studies/1/files/payments.csv")
    cli("study", "create", tmp_path / "design.json")
    assert read_study(engine, 2).design == study.design


@pytest.mark.settings(solvers="timm/efficientnet_b0.ra_in1k@64")
def test_a_design_is_edited_until_it_opens_and_frozen_after(each_database, engine, settings, operator):
    set_pictures_aside(engine, {"ant": 6, "bee": 6})
    design = {
        "title": "<b>Mine</b>",
        "corpus": "study",
        "trials": 5,
        "conditions": [msgspec.to_builtins(NOISY)],
    }

    def upload(design, status):
        return operator.post(
            "studies", status, design=(io.BytesIO(json.dumps(design).encode()), "design.json")
        )

    def save(status=303, **changes):
        values = (
            msgspec.to_builtins(read_study(engine).design) | {"conditions": [2], "questions": ""} | changes
        )
        return operator.post("studies/1", status, action="save", **values)

    assert "from 1 to 200" in refusal(upload(design | {"trials": 0}, 422), "design")
    upload(design, 303)
    assert "needs 14 sources" in operator.get("studies/1")
    assert "1 to 11" in refusal(save(422, conditions=[]), "conditions")
    assert "stimuli first" in operator.post("studies/1", 422, action="open").text
    save(trials=2)
    for action in ("stimuli", "solvers"):
        operator.post("studies/1", action=action)
        Worker(engine, settings).work()
    save(consent="Other words")
    assert (read_study(engine).stage, len(read_study(engine).solver_rates)) == ("ready", 2)
    save(seed=5)
    assert (read_study(engine).stage, rows(engine, select(stimuli))) == ("draft", [])
    operator.post("studies/1", action="stimuli")
    Worker(engine, settings).work()
    operator.post("studies/1", action="open")
    assert "frozen" in save(422, places=99).text
    assert "Close the study" in operator.post("studies/1", 422, action="delete").text


def test_200_participants_at_once_lose_no_row(each_database, opened, engine):
    study, together = (
        opened(places=200, one_room=True, trials=1, practice=0, checks=0),
        threading.Barrier(205),
    )

    def sit(_):
        one = Simulated(study, lambda path, body: server.post(path, json=body).json())
        together.wait(60)
        screen = one.send(action="consent")
        while screen["screen"] == "trial":
            screen = one.respond(screen, [0])
        return screen["screen"]

    with serving("--no-generator") as server, ThreadPoolExecutor(205) as threads:
        assert Counter(threads.map(sit, range(205))) == {"finished": 200, "full": 5}
    assert sorted(place for (place,) in rows(engine, select(participants.c.place))) == list(range(200))
    assert rows(engine, select(func.count(), func.count(responses.c.answered_at))) == [(400, 400)]


@pytest.mark.parametrize(
    ("address", "most"), [("192.0.2.1", 4), ("2001:db8:0:{:x}::1", 6), ("198.51.100.{}", 6)]
)
def test_one_address_or_network_cannot_take_every_place(each_database, opened, engine, app, address, most):
    def at(address):
        def post(path, body):
            return app.test_client().post(path, json=body, environ_base={"REMOTE_ADDR": address}).json

        return Simulated(study, post)

    study = opened(places=12)
    crowd = [at(address.format(number)) for number in range(12)]
    screens = [one.send(action="consent") for one in crowd]
    assert Counter(screen["screen"] for screen in screens) == {"trial": most, "crowded": 12 - most}
    assert take_part(engine, at("203.0.113.1"))["screen"] == "finished"
    crowd[0].finish(screens[0], 0)
    assert crowd[-1].send(action="consent")["screen"] == "trial"
    assert len(rows(engine, select(participants).where(participants.c.network.is_not(None)))) == most
