"""The recorded trials, each with the reason, if any, for which the design's rules exclude it."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, case, exists, func, select

from captcha_server.db.study_tables import DISTANCES, participants, responses, stimuli
from captcha_server.studies.design import Design
from captcha_server.studies.records import Study
from captcha_server.studies.slots import Status

_CLOCK_SLACK_MS = 50


def exclusion(design: Design) -> ColumnElement[Any]:
    """The first rule that applies, or null. No browser can take longer over a trial than the server saw."""
    server_ms = 1000 * (responses.c.answered_at - responses.c.served_at)
    # One finisher counts for each slot. It is the last to have taken it, since the others paused for long.
    later = participants.alias()
    replaced = exists().where(
        later.c.study_id == participants.c.study_id,
        later.c.place == participants.c.place,
        later.c.id > participants.c.id,
        later.c.standing == Status.FINISHED,
    )
    return case(
        (responses.c.kind != "main", responses.c.kind),
        (participants.c.standing == Status.ACTIVE, "not finished"),
        (participants.c.standing != Status.FINISHED, participants.c.standing),
        (replaced, "replaced"),
        ((responses.c.time_ms <= 0) | (responses.c.time_ms > server_ms + _CLOCK_SLACK_MS), "impossible time"),
        (responses.c.hidden, "tab hidden"),
        (responses.c.repeated, "shown twice"),
        (responses.c.time_ms < design.fastest_ms, "too fast"),
        (responses.c.time_ms > design.slowest_ms, "too slow"),
    )


def trials_of(study: Study, *columns: Any) -> Select[*tuple[Any, ...]]:
    query = select(*columns).select_from(responses.join(participants))
    return query.where(participants.c.study_id == study.id, responses.c.answered_at.is_not(None))


def count_exclusions(connection: Connection, study: Study) -> dict[str, int]:
    reasons = (
        trials_of(study, exclusion(study.design).label("reason")).where(responses.c.kind == "main").subquery()
    )
    counts = (
        select(reasons.c.reason, func.count()).where(reasons.c.reason.is_not(None)).group_by(reasons.c.reason)
    )
    return dict(connection.execute(counts).all())


def count_statuses(connection: Connection, study: Study) -> dict[str, int]:
    counts = select(participants.c.standing, func.count()).where(participants.c.study_id == study.id)
    return dict(connection.execute(counts.group_by(participants.c.standing)).all())


def described_stimuli(
    connection: Connection, study: Study
) -> Iterator[tuple[tuple[int, int], Row[*tuple[Any, ...]]]]:
    """By source and condition, without their pictures."""
    columns = stimuli.c["source", "condition", "name", "category", "decoy", *DISTANCES]
    for row in connection.execute(select(*columns).where(stimuli.c.study_id == study.id)):
        yield (row.source, row.condition), row
