"""Stored audits."""

import time
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Engine, func, select

from captcha_server.audit.report import Report
from captcha_server.db.schema import audits
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.supplies import Supply

_KEPT_A_RECIPE = 20
DAYS_AN_AUDIT_LASTS = 30


class Audit(NamedTuple):
    id: int
    recipe_id: int
    created_at: float
    fingerprint: str
    report: Report


def store_report(engine: Engine, recipe_id: int, report: Report, fingerprint: str) -> None:
    row = {
        "recipe_id": recipe_id,
        "corpus": report.corpus,
        "created_at": time.time(),
        "fingerprint": fingerprint,
    }
    alike = (audits.c.recipe_id == recipe_id) & (audits.c.corpus == report.corpus)
    kept = select(audits.c.id).where(alike).order_by(audits.c.id.desc()).limit(_KEPT_A_RECIPE)
    with engine.begin() as connection:
        connection.execute(audits.insert(), row | {"report": msgspec.to_builtins(report)})
        connection.execute(audits.delete().where(alike, audits.c.id.not_in(kept)))


def latest_audits(connection: Connection) -> list[Audit]:
    """The last audit of each recipe on each supply, the newest first."""
    newest = audits.c.id.in_(select(func.max(audits.c.id)).group_by(audits.c.recipe_id, audits.c.corpus))
    return [
        Audit(row.id, row.recipe_id, row.created_at, row.fingerprint, msgspec.convert(row.report, Report))
        for row in connection.execute(select(audits).where(newest).order_by(audits.c.id.desc()))
    ]


def audits_of(connection: Connection, supply: Supply) -> dict[int, Audit]:
    """The last audit of each recipe on one supply."""
    return {each.recipe_id: each for each in latest_audits(connection) if each.report.corpus == supply.corpus}


def unaudited(connection: Connection, supply: Supply, least_sources: int) -> set[int]:
    """The recipes that serve at least so many of a supply's sources, and whose last audit is out of date."""
    stock, latest = servable(connection, supply.corpus), audits_of(connection, supply)
    serving = {stock.recipe_for(chosen) or 0 for chosen in chosen_recipes(connection)}
    return {
        recipe_id
        for recipe_id in serving
        if stock.sizes.get(recipe_id, -1) >= least_sources
        and not (recipe_id in latest and is_current(connection, supply, latest[recipe_id]))
    }


def is_current(connection: Connection, supply: Supply, audit: Audit) -> bool:
    """False once the audit is old, or its supply has changed."""
    is_recent = audit.created_at > time.time() - DAYS_AN_AUDIT_LASTS * 24 * 3600
    return is_recent and audit.fingerprint == supply.fingerprint(connection)
