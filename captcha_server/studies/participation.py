"""A participant's way through a study. Any message may arrive twice, and the page is never told an answer."""

import time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, Engine, func, select

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.buckets import Bucket, add_units
from captcha_server.challenges.grids import wrong_places
from captcha_server.challenges.visitors import Client
from captcha_server.db.study_tables import responses, stimuli
from captcha_server.studies.design import RATING_POINTS, Design
from captcha_server.studies.plans import Trial, trial_order
from captcha_server.studies.records import Stage, Study
from captcha_server.studies.slots import (
    CrowdedError,
    Participant,
    Status,
    give_slot,
    locked_participant,
    readmit,
    set_status,
    withdraw,
)

Screen = dict[str, Any]
Milliseconds = Annotated[float, Meta(ge=-1e9, le=1e9)]
Place = Annotated[int, Meta(ge=0, lt=GRID_SIZE)]
Side = Annotated[int, Meta(ge=0, le=100_000)]
PlatformId = Annotated[str, Meta(pattern=r"^[!-~]{0,100}\Z")]

_JOINS_AN_HOUR = 300  # From one network: a lecture hall, but no flood.


class Response(Struct):
    position: Annotated[int, Meta(ge=0, le=10_000)]
    selected: Annotated[list[Place], Meta(max_length=GRID_SIZE)]
    time_ms: Milliseconds
    exposure_ms: Milliseconds
    clicks: Annotated[
        list[tuple[Milliseconds, Annotated[int, Meta(ge=-1, le=GRID_SIZE)]]], Meta(max_length=500)
    ]
    hidden: bool
    repeated: bool
    input: Literal["mouse", "touch", "pen", "keyboard"]
    viewport_width: Side
    viewport_height: Side
    pixel_ratio: Annotated[float, Meta(ge=0, le=100)]
    rating: Annotated[int, Meta(ge=1, le=RATING_POINTS)] | None = None


class Message(Struct):
    key: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    platform: tuple[PlatformId, PlatformId, PlatformId] = ("", "", "")
    """Prolific's ids of the participant, the study and the session."""
    code: Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{0,40}\Z")] = ""
    """The researcher's own label for the participant, from the link."""
    action: Literal["resume", "consent", "decline", "withdraw"] = "resume"
    response: Response | None = None
    answers: (
        Annotated[list[Annotated[str, Meta(pattern=r"^[^\x00]{0,500}\Z")]], Meta(max_length=6)] | None
    ) = None


def advance(engine: Engine, study: Study, digest: str, client: Client, message: Message) -> Screen:
    """Record what the message brings, and return what to show next."""
    with engine.begin() as connection:
        if message.action == "consent":
            joins = Bucket(f"joins {client.network}", 3600 / _JOINS_AN_HOUR, 2 * _JOINS_AN_HOUR)
            try:
                if add_units(connection, {joins: 1})[joins] <= _JOINS_AN_HOUR:
                    give_slot(connection, study, digest, client, message.platform, message.code)
            except CrowdedError:
                return {"screen": "crowded"}
        if not (participant := locked_participant(connection, digest)):
            return _outside(study, message)
        if message.action == "withdraw":
            withdraw(connection, participant)
            return _ending(study, Status.WITHDRAWN)
        if participant.standing == Status.ABANDONED:
            readmit(connection, study, participant, client)
        elif participant.standing != Status.ACTIVE:
            return _ending(study, participant.standing)
        return _next(connection, study, participant, message)


def preview(engine: Engine, study: Study, message: Message) -> Screen:
    """Show the first slot's trials. Nothing is recorded, so the message alone says how far it has come."""
    trials = trial_order(study.design, 0)
    if message.action == "withdraw" or message.answers is not None:
        return _ending(study, Status.FINISHED if message.answers is not None else Status.WITHDRAWN)
    if message.action != "consent" and not message.response:
        return _outside(study._replace(stage=Stage.OPEN), message)
    position = min(len(trials), message.response.position + 1) if message.response else 0
    with engine.connect() as connection:
        screen = _screen(connection, study, trials, position) or _ending(study, Status.FINISHED)
    return screen | _feedback(study, trials, message.response)


def _next(connection: Connection, study: Study, participant: Participant, message: Message) -> Screen:
    trials, own = trial_order(study.design, participant.place), responses.c.participant_id == participant.id
    if (response := message.response) and response.position < len(trials):
        values = msgspec.structs.asdict(response) | {
            "answered_at": time.time(),
            "selected": sorted(set(response.selected)),
        }
        awaited = own & (responses.c.position == response.position) & responses.c.answered_at.is_(None)
        correct = _is_right(study, trials[response.position], response)
        connection.execute(responses.update().where(awaited).values(values | {"correct": correct}))
    failed_check = (responses.c.kind == "check") & ~responses.c.correct
    counts = select(func.count(), func.count(responses.c.answered_at), func.count().filter(failed_check))
    served, position, failed = connection.execute(counts.where(own)).one()
    if failed > study.design.failed_checks:
        set_status(connection, participant, Status.SCREENED_OUT)
        return _ending(study, Status.SCREENED_OUT)
    screen = _screen(connection, study, trials, position)
    if position == len(trials) and (screen is None or message.answers is not None):
        set_status(connection, participant, Status.FINISHED, answers=message.answers)
        screen = None
    elif served == position < len(trials):
        row = {"participant_id": participant.id, "position": position, "served_at": time.time()}
        connection.execute(responses.insert(), row | trials[position]._asdict())
    answered = response if response and response.position < position else None
    return (screen or _ending(study, Status.FINISHED)) | _feedback(study, trials, answered)


def _screen(connection: Connection, study: Study, trials: list[Trial], position: int) -> Screen | None:
    design = study.design
    if position == len(trials):
        return {"screen": "questions", "questions": design.questions} if design.questions else None
    trial = trials[position]
    item = study.items[trial.item]
    wanted = (stimuli.c.study_id == study.id) & (stimuli.c.condition == trial.condition)
    pictures = dict(
        connection.execute(
            select(stimuli.c.source, stimuli.c.picture).where(wanted, stimuli.c.source.in_(item.sources))
        ).all()
    )
    is_grid = design.task == "grid"
    return {
        "screen": "trial",
        "position": position,
        "of": len(trials),
        "pause": _pause_before(design, position),
        "words": item.words,
        "question": design.supply.question(item.words[0], {}, ["en"]).sentence if is_grid else None,
        "pictures": [pictures[key] for key in item.sources],
    }


def _pause_before(design: Design, position: int) -> str | None:
    since_practice = position - design.practice
    if not position:
        return "start"
    if not since_practice:
        return "practised"
    return (
        "break"
        if since_practice > 0 and design.break_every and not since_practice % design.break_every
        else None
    )


def _feedback(study: Study, trials: list[Trial], response: Response | None) -> Screen:
    practised = response and response.position < study.design.practice
    return (
        {"was_right": _is_right(study, trials[response.position], response)} if response and practised else {}
    )


def _is_right(study: Study, trial: Trial, response: Response) -> bool:
    return not wrong_places(study.items[trial.item].answer, response.selected)


def _outside(study: Study, message: Message) -> Screen:
    """The screen for someone who holds no slot."""
    if message.action == "withdraw":
        return _ending(study, Status.WITHDRAWN)
    if message.action == "decline":
        return {"screen": "declined", "code": study.design.no_consent_code}
    if study.stage != Stage.OPEN:
        return {"screen": "closed"}
    return {"screen": "full" if message.action == "consent" else "consent"}


def _ending(study: Study, status: str) -> Screen:
    codes: dict[str, str] = {
        Status.FINISHED: study.design.finished_code,
        Status.SCREENED_OUT: study.design.screened_out_code,
    }
    return {"screen": status, "code": codes.get(status, ""), "debrief": study.design.debrief}
