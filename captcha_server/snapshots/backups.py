"""A whole install, to and from a file, on either database and while it serves.

The keys that seal tickets, and the record of those spent, never leave their database. So a restore in place
leaves a spent token spent, and an install restored elsewhere can open no token of the old one.
"""

from pathlib import Path

from sqlalchemy import Connection, Engine, exists, func, select, text, true

from captcha_server.challenges.sites import DEMO_SITEKEY
from captcha_server.corpus.categories import in_corpus
from captcha_server.db import changing_pool, schema
from captcha_server.db.schema import Corpus, metadata, pool_state
from captcha_server.errors import CaptchaError
from captcha_server.snapshots.files import Kind, copy_rows, frozen, open_snapshot, write_snapshot

_LEFT_IN_PLACE = {schema.spent, schema.buckets, schema.sign_ins, schema.generators, schema.replies}
_EVERYTHING = {table: true() for table in metadata.sorted_tables if table not in _LEFT_IN_PLACE} | {
    schema.secrets: schema.secrets.c.name == "studies",  # Participants are known by it.
    schema.sites: schema.sites.c.sitekey != DEMO_SITEKEY,
}
_REPLACED = {table: rows for table, rows in _EVERYTHING.items() if table is not pool_state}


def back_up(engine: Engine, path: Path) -> None:
    with frozen(engine) as connection:
        write_snapshot(connection, _EVERYTHING, Kind.BACKUP, path)


def restore(engine: Engine, path: Path, scratch: Path, *, replace: bool) -> None:
    """In one transaction, so visitors see the old install or the new one."""
    with open_snapshot(path, Kind.BACKUP, scratch) as backup, changing_pool(engine) as connection:
        if not replace and _holds_work(connection):
            raise CaptchaError("This install has pictures, sites, users or studies. --replace discards them.")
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


def _holds_work(connection: Connection) -> bool:
    signs = [
        exists().where(~in_corpus(Corpus.STARTER)),
        *(
            select(table).where(_EVERYTHING[table]).exists()
            for table in (schema.sites, schema.users, schema.studies)
        ),
    ]
    return any(connection.execute(select(*signs)).one())


def _advance_sequences(connection: Connection) -> None:
    for table in _REPLACED:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(
                select(func.setval(sequence, func.greatest(func.max(column), func.nextval(sequence))))
            )
