import csv
import io

import pytest
from sqlalchemy import select

from captcha_server.db.study_tables import participants
from tests.support.pools import rows
from tests.support.studies import Simulated, newest_slot, open_plain_study, trial_at


@pytest.fixture
def study(engine):
    return open_plain_study(engine, trials=1, practice=1, checks=1)


@pytest.fixture
def take_part(app, engine, study):
    """Have a participant reach an outcome, and return their pseudonym."""

    def run(platform_id, outcome):
        person = Simulated(study, lambda path, body: app.test_client().post(path, json=body).json)
        person.identity["platform"] = [platform_id, "batch", f"session-of-{platform_id}"]
        screen, slot = person.send(action="consent"), newest_slot(engine)
        if outcome == "finished":
            person.finish(screen, slot)
        elif outcome == "screened out":
            person.finish(screen, slot, lambda trial, answer: ([1 - answer[0]], {}))
        else:
            person.respond(screen, trial_at(study, slot, 0)[1])
        if outcome == "withdrawn":
            person.send(action="withdraw")
        return rows(engine, select(participants.c.pseudonym).order_by(participants.c.id))[-1][0]

    return run


def exported(operator, name):
    text = operator.get(f"studies/1/files/{name}").removeprefix("\ufeff")
    return list(csv.DictReader(io.StringIO(text)))


def test_the_payment_list_singles_out_nobody_in_the_trials(each_database, engine, take_part, operator):
    outcomes = {"F": "finished", "E": "screened out", "D": "withdrawn", "C": "active", "B": "finished"}
    pseudonyms = {platform_id: take_part(platform_id, outcome) for platform_id, outcome in outcomes.items()}
    left = participants.c.pseudonym == take_part("A", "active")
    with engine.begin() as connection:
        connection.execute(participants.update().where(left).values(standing="abandoned"))

    trials, payments = exported(operator, "trials.csv"), exported(operator, "payments.csv")
    assert payments == [
        {"platform_id": platform_id, "outcome": outcome}
        for platform_id, outcome in sorted((outcomes | {"A": "abandoned"}).items())
    ]
    assert sorted(row["participant"] for row in trials) == sorted([pseudonyms["F"], pseudonyms["B"]] * 4)
    assert {row["standing"] for row in trials} == {"finished"}
    assert not set(trials[0]) & set(payments[0])


def test_the_only_paid_finisher_waits_but_those_with_no_platform_id_are_exported(take_part, operator):
    first, unlisted = take_part("A", "finished"), take_part("", "screened out")
    assert {row["participant"] for row in exported(operator, "trials.csv")} == {unlisted}
    second = take_part("B", "finished")
    assert {row["participant"] for row in exported(operator, "trials.csv")} == {unlisted, first, second}
