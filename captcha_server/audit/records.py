"""Stored audits."""

import time
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Engine, func, select

from captcha_server.audit.report import Report
from captcha_server.db.schema import audits

_KEPT_A_RECIPE = 20


class Audit(NamedTuple):
    id: int
    recipe_id: int
    created_at: float
    fingerprint: str
    report: Report


def store_report(engine: Engine, recipe_id: int, report: Report, fingerprint: str) -> None:
    row = {"recipe_id": recipe_id, "created_at": time.time(), "fingerprint": fingerprint}
    of_recipe = audits.c.recipe_id == recipe_id
    kept = select(audits.c.id).where(of_recipe).order_by(audits.c.id.desc()).limit(_KEPT_A_RECIPE)
    with engine.begin() as connection:
        connection.execute(audits.insert(), row | {"report": msgspec.to_builtins(report)})
        connection.execute(audits.delete().where(of_recipe, audits.c.id.not_in(kept)))


def latest_audits(connection: Connection) -> dict[int, Audit]:
    """By recipe, the newest first."""
    newest = audits.c.id.in_(select(func.max(audits.c.id)).group_by(audits.c.recipe_id))
    rows = connection.execute(select(audits).where(newest).order_by(audits.c.id.desc()))
    return {row.recipe_id: Audit(*row[:-1], msgspec.convert(row.report, Report)) for row in rows}  # type: ignore[call-arg]
