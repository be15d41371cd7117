"""A whole install, to and from a file, on either database and while it serves.

The keys that seal tickets, and the record of those spent, never leave their database. So a restore in place
leaves a spent token spent, and an install restored elsewhere can open no token of the old one.
"""

from enum import IntEnum
from pathlib import Path

from sqlalchemy import Connection, Engine, exists, func, select, text, true

from captcha_server.challenges.sites import DEMO_SITEKEY
from captcha_server.corpus.categories import in_corpus
from captcha_server.db import changing_pool, schema, study_tables
from captcha_server.db.damage import find_damage, set_aside
from captcha_server.db.engine import database_url, sqlite_file
from captcha_server.db.schema import Corpus, metadata, pool_state
from captcha_server.errors import CaptchaError, DamageError
from captcha_server.operations.snapshots import Kind, copy_rows, frozen, open_snapshot, write_snapshot
from captcha_server.settings import Settings

_LEFT_IN_PLACE = {
    schema.spent,
    schema.ticket_era,
    schema.buckets,
    schema.sign_ins,
    schema.generators,
    schema.replies,
}
_EVERYTHING = {table: true() for table in metadata.sorted_tables if table not in _LEFT_IN_PLACE} | {
    schema.secrets: schema.secrets.c.name == "studies",  # Participants are known by it.
    schema.sites: schema.sites.c.sitekey != DEMO_SITEKEY,
}
_REPLACED = {table: rows for table, rows in _EVERYTHING.items() if table is not pool_state}


class Holding(IntEnum):
    """How much an install or a backup holds."""

    NOTHING = 0
    SCENE_TILES = 1
    WORK = 2
    """The operator's pictures, sites, users, recipes or studies."""


def back_up(engine: Engine, settings: Settings, path: Path) -> Holding:
    with frozen(engine) as connection:
        holding = _holding(connection)
        if holding < Holding.WORK and path.exists() and _may_hold_more(path, settings, holding):
            raise CaptchaError(
                f"This install has no pictures, sites, users, recipes or studies of yours, so {path} was not "
                "replaced. Check CAPTCHA_DATA_DIR and CAPTCHA_DATABASE_URL, or choose another name."
            )
        write_snapshot(connection, _EVERYTHING, Kind.BACKUP, path)
    return holding


def _may_hold_more(path: Path, settings: Settings, holding: Holding) -> bool:
    try:
        with open_snapshot(path, Kind.BACKUP, settings.data_dir) as earlier:
            return _holding(earlier) > holding
    except CaptchaError:
        return True


def set_aside_if_damaged(settings: Settings, *, replace: bool) -> Path | None:
    """Clear the way for a restore if the install's SQLite file is damaged. Returns where that file went."""
    file = sqlite_file(database_url(settings))
    if not (file and file.exists() and (damage := find_damage(file))):
        return None
    if not replace:
        raise DamageError(damage)
    return set_aside(file)


def restore(engine: Engine, backup: Connection, *, replace: bool) -> None:
    """Copy an open backup in one transaction, so visitors see the old install or the new one."""
    with changing_pool(engine) as connection:
        if not replace and _holding(connection) is Holding.WORK:
            raise CaptchaError(
                "This install has pictures, sites, users, recipes or studies. --replace discards them."
            )
        if engine.dialect.name == "postgresql":  # Reads go on, and counts wait.
            connection.execute(text(f"LOCK TABLE {', '.join(t.name for t in _REPLACED)} IN EXCLUSIVE MODE"))
        connection.execute(pool_state.update().values(recipe_id=None, restores=pool_state.c.restores + 1))
        for table, rows in reversed(_REPLACED.items()):
            connection.execute(table.delete().where(rows))
        copy_rows(backup, connection, _REPLACED)
        chosen = backup.execute(select(*pool_state.c["recipe_id", "previous_recipe_id"])).mappings().one()
        connection.execute(pool_state.update().values(dict(chosen)))
        if engine.dialect.name == "postgresql":
            _advance_sequences(connection)


def _holding(connection: Connection) -> Holding:
    signs_of_work = [
        exists().where(~in_corpus(Corpus.SCENES, Corpus.DEMO)),
        exists().where((schema.recipes.c.name != "default") | (schema.recipes.c.version > 1)),
        *(
            select(table).where(_EVERYTHING[table]).exists()
            for table in (schema.sites, schema.users, study_tables.studies)
        ),
    ]
    if any(connection.execute(select(*signs_of_work)).one()):
        return Holding.WORK
    return (
        Holding.SCENE_TILES if connection.scalar(select(select(schema.tiles).exists())) else Holding.NOTHING
    )


def _advance_sequences(connection: Connection) -> None:
    for table in _REPLACED:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(
                select(func.setval(sequence, func.greatest(func.max(column), func.nextval(sequence))))
            )
