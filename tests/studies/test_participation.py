import csv
import io
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from captcha_server.corpus.editing import remove_where
from captcha_server.db.schema import sources
from captcha_server.db.study_tables import participants, responses, stimuli
from captcha_server.studies.analysis import analyse
from captcha_server.studies.trials import count_exclusions
from tests.support.pools import add_pictures, rows
from tests.support.servers import serving
from tests.support.studies import (
    Simulated,
    newest_slot,
    open_plain_study,
    open_study,
    read_study,
    set_pictures_aside,
    trial_at,
)

SHORT = {"trials": 2, "practice": 1, "checks": 1, "failed_checks": 0}
CODES = {"finished_code": "DONE", "no_consent_code": "NO", "screened_out_code": "OUT"}


@pytest.fixture
def opened(engine):
    return lambda **design: open_plain_study(engine, **SHORT | CODES | design)


@pytest.fixture
def crafted(engine, settings):
    set_pictures_aside(engine, {"ant": 12, "bee": 12})
    return lambda **design: open_study(engine, settings, **SHORT | CODES | design)


@pytest.fixture
def person(app):
    def post(path, body):
        return app.test_client().post(path, json=body).json

    return lambda study, *identity: Simulated(study, post, *identity)


def take_part(engine, one, **how):
    return one.finish(one.send(action="consent"), newest_slot(engine), **how)


def wrong(answer):
    return [1 - answer[0]]


def test_stimuli_are_made_with_no_admission_and_outlive_their_sources(crafted, engine, person):
    add_pictures(engine, {"live": 6, "too": 6})
    study = crafted()
    made = rows(engine, select(*stimuli.c["source", "condition", "category", "l2"]))
    main = {key for item in study.plan.items[2:] for key in item.sources}
    assert all({(key, 0), (key, 1)} <= {row[:2] for row in made} for key in main)
    assert {row.category for row in made} == {"ant", "bee"}
    l2 = {row[:2]: row.l2 for row in made}
    assert all(l2[key, 1] > l2[key, 0] for key in main)
    remove_where(engine, sources.c.id > 0)
    assert take_part(engine, person(study))["code"] == "DONE"


def test_conditions_matched_on_fooling_are_lossless(crafted, engine):
    crafted(matched_on="fooling", trials=1)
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
    assert set(practice) == {"screen", "position", "of", "pause", "words", "question", "pictures"}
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


def test_freed_slots_are_refilled_so_that_the_balance_holds(
    each_database, opened, engine, person, advance_clock
):
    study = opened(slots=4, one_room=True)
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
    assert person(study).send(action="consent")["screen"] == "full"
    assert sorted(
        rows(engine, select(participants.c.place).where(participants.c.standing == "finished"))
    ) == [(0,), (1,), (2,), (3,)]


def test_someone_who_pauses_too_long_can_finish_and_each_slot_counts_once(
    each_database, opened, engine, person, advance_clock
):
    def counted():
        with engine.connect() as connection:
            noisy = analyse(connection, study).conditions[1]
            return noisy.participants, noisy.seconds.value, count_exclusions(connection, study)

    def taking(milliseconds):
        def behave(_, answer):
            advance_clock(5)
            return answer, {"time_ms": milliseconds}

        return behave

    study = opened(slots=1)
    slow, newcomer = person(study, "SLOW"), person(study, "NEW")
    paused_at = slow.send(action="consent")
    advance_clock(31 * 60)
    first = newcomer.send(action="consent")
    assert slow.send() == paused_at
    assert slow.finish(paused_at, 0, taking(3000))["code"] == "DONE"
    assert counted() == (1, 3, {})
    assert newcomer.finish(first, 0, taking(1000))["code"] == "DONE"
    assert counted() == (1, 1, {"replaced": 4})
    newcomer.send(action="withdraw")
    assert counted() == (1, 3, {})


def test_a_code_is_kept_only_without_a_platform_id_and_until_a_withdrawal(opened, person, engine):
    study = opened(one_room=True)
    people = [person(study), person(study), person(study, "PID")]
    for one in people:
        one.send(action="consent", code="P 1")
    people[1].send(action="withdraw")
    assert rows(engine, select(participants.c.code).order_by(participants.c.id)) == [
        ("P 1",),
        (None,),
        (None,),
    ]
    assert person(study).send(action="withdraw")["screen"] == "withdrawn"


def test_a_preview_records_nothing_and_needs_its_key(opened, engine, person, operator, app):
    study = opened()
    key = re.search(r"\?preview=\w+", operator.post("studies/1", action="preview").location)[0]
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


def test_200_participants_at_once_lose_no_row(each_database, opened, engine):
    study, together = (
        opened(slots=200, one_room=True, trials=1, practice=0, checks=0),
        threading.Barrier(205),
    )

    def take(_):
        one = Simulated(study, lambda path, body: server.post(path, json=body).json())
        together.wait(60)
        screen = one.send(action="consent")
        while screen["screen"] == "trial":
            screen = one.respond(screen, [0])
        return screen["screen"]

    with serving("--no-generator") as server, ThreadPoolExecutor(205) as threads:
        assert Counter(threads.map(take, range(205))) == {"finished": 200, "full": 5}
    assert sorted(slot for (slot,) in rows(engine, select(participants.c.place))) == list(range(200))
    assert rows(engine, select(func.count(), func.count(responses.c.answered_at))) == [(400, 400)]


@pytest.mark.parametrize(
    ("address", "most"), [("192.0.2.1", 4), ("2001:db8:0:{:x}::1", 6), ("198.51.100.{}", 6)]
)
def test_one_address_or_network_cannot_take_every_slot(each_database, opened, engine, app, address, most):
    def at(address):
        def post(path, body):
            return app.test_client().post(path, json=body, environ_base={"REMOTE_ADDR": address}).json

        return Simulated(study, post)

    study = opened(slots=12)
    crowd = [at(address.format(number)) for number in range(12)]
    screens = [one.send(action="consent") for one in crowd]
    assert Counter(screen["screen"] for screen in screens) == {"trial": most, "crowded": 12 - most}
    assert take_part(engine, at("203.0.113.1"))["screen"] == "finished"
    crowd[0].finish(screens[0], 0)
    assert crowd[-1].send(action="consent")["screen"] == "trial"
    assert len(rows(engine, select(participants).where(participants.c.network.is_not(None)))) == most
