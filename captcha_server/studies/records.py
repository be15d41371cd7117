"""Stored studies, and their way from draft to closed."""

import secrets
import time
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Engine, Row, select

from captcha_server.audit.report import Rate
from captcha_server.db.study_tables import participants, stimuli, studies
from captcha_server.errors import CaptchaError, SettingError
from captcha_server.pool.recipe_book import SavedRecipe, list_recipes, save_recipe
from captcha_server.recipes.variation import converted
from captcha_server.studies.design import RETIRED_CORPUS, Condition, Design
from captcha_server.studies.plans import Item, Plan, make_plan


class Stage(StrEnum):
    DRAFT = "draft"
    READY = "ready"
    """Its stimuli are made. Until it opens, a change to the design can still discard them."""
    OPEN = "open"
    CLOSED = "closed"


class Study(NamedTuple):
    id: int
    slug: str
    stage: str
    created_at: float
    design: Design
    plan: Plan | None
    solver_rates: list[Rate] | None
    """By condition."""
    opens_itself: bool | None
    """Whether it opens the moment that its stimuli are made. Editing the design turns that off."""

    @property
    def items(self) -> list[Item]:
        return self.plan.items if self.plan else []

    @property
    def is_frozen(self) -> bool:
        return self.stage in (Stage.OPEN, Stage.CLOSED)


# What the stimuli or the plan depend on.
_SHAPING = (
    "conditions",
    "matched_on",
    "corpus",
    "task",
    "choices",
    "assignment",
    "trials",
    "practice",
    "checks",
    "seed",
)


def read_design(data: bytes) -> Design:
    try:
        fields = msgspec.json.decode(data.decode("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CaptchaError(f"The file is not a design in JSON: {error}.") from error
    if b"\\u0000" in data:
        raise CaptchaError("A design cannot contain a NUL character.")
    return converted(fields, Design)


def create_study(engine: Engine, design: Design) -> int:
    for condition in design.conditions:
        saved_recipe_of(engine, condition)
    row = {"slug": secrets.token_hex(10), "stage": Stage.DRAFT, "created_at": time.time()}
    with engine.begin() as connection:
        insert = studies.insert().values(row | {"design": msgspec.to_builtins(design)})
        return int(connection.execute(insert.returning(studies.c.id)).scalar_one())


def saved_recipe_of(engine: Engine, condition: Condition) -> SavedRecipe:
    """The condition's recipe in the recipe book, to which it is added if need be."""
    same = [saved for saved in list_recipes(engine) if saved.recipe == condition.recipe]
    named = [saved for saved in same if condition.name in (saved.name, str(saved))]
    return (named or same or [save_recipe(engine, condition.name.partition(":")[0], condition.recipe)])[0]


def list_studies(connection: Connection) -> list[Study]:
    return [_study(row) for row in connection.execute(select(studies).order_by(studies.c.id.desc()))]


def find_study(connection: Connection, condition: ColumnElement[bool]) -> Study | None:
    row = connection.execute(select(studies).where(condition)).first()
    return _study(row) if row else None


def numbered_study(connection: Connection, study_id: int) -> Study:
    if not (study := find_study(connection, studies.c.id == study_id)):
        raise CaptchaError(f"There is no study {study_id}. `study list` shows those there are.")
    return study


def locked_study(connection: Connection, study_id: int) -> Study:
    """Read the study. Whoever else locks it waits for this transaction."""
    connection.execute(studies.update().where(studies.c.id == study_id).values(stage=studies.c.stage))
    return numbered_study(connection, study_id)


def plan_now(connection: Connection, design: Design) -> Plan:
    _check_corpus(design)
    return make_plan(design, design.supply.directions(connection), design.supply.names(connection))


def check_runnable(connection: Connection, study: Study) -> None:
    """Raise a SettingError for whatever the design must change before the study can open."""
    design = study.design
    design.check_rules()
    if study.stage == Stage.DRAFT:
        _check_corpus(design)
    plan = study.plan or plan_now(connection, design)
    if design.task == "naming" and (fewest := min(len(item.words) for item in plan.items)) < design.choices:
        raise SettingError(
            "choices",
            f"An earlier release planned these trials with only {fewest} names. Change the seed or the "
            "number of choices, and make the stimuli again.",
        )


def _check_corpus(design: Design) -> None:
    if design.corpus == RETIRED_CORPUS:
        raise SettingError(
            "corpus", "The starter emoji are gone. Choose scenes, or the pictures set aside for studies."
        )


def change_design(engine: Engine, study_id: int, design: Design) -> None:
    with engine.begin() as connection:
        study = locked_study(connection, study_id)
        if study.is_frozen:
            raise CaptchaError("A study's design is frozen once it has opened.")
        design.check_rules()
        values: dict[str, Any] = {"design": msgspec.to_builtins(design), "opens_itself": None}
        if any(getattr(design, name) != getattr(study.design, name) for name in _SHAPING):
            values |= {"stage": Stage.DRAFT, "plan": None, "solver_rates": None}
            connection.execute(stimuli.delete().where(stimuli.c.study_id == study_id))
        connection.execute(studies.update().where(studies.c.id == study_id).values(values))


def set_open(engine: Engine, study_id: int, is_open: bool) -> None:
    with engine.begin() as connection:
        study = locked_study(connection, study_id)
        if not (study.is_frozen or (is_open and study.stage == Stage.READY)):
            raise CaptchaError("Make the stimuli first." if is_open else "The study has not opened.")
        if not study.is_frozen:
            check_runnable(connection, study)
        if not is_open:
            theirs = participants.update().where(participants.c.study_id == study_id)
            connection.execute(theirs.values(client=None, network=None))
        stage = Stage.OPEN if is_open else Stage.CLOSED
        connection.execute(studies.update().where(studies.c.id == study_id).values(stage=stage))


def open_when_ready(engine: Engine, study_id: int) -> None:
    with engine.begin() as connection:
        check_runnable(connection, locked_study(connection, study_id))
        connection.execute(studies.update().where(studies.c.id == study_id).values(opens_itself=True))


def delete_study(engine: Engine, study_id: int) -> None:
    with engine.begin() as connection:
        if locked_study(connection, study_id).stage == Stage.OPEN:
            raise CaptchaError("Close the study before you delete it.")
        connection.execute(studies.delete().where(studies.c.id == study_id))


def _study(row: Row[*tuple[Any, ...]]) -> Study:
    study = msgspec.convert(tuple(row), Study)
    return study._replace(stage=Stage.OPEN) if study.opens_itself and study.stage == Stage.READY else study
