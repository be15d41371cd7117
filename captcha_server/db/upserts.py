from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Executable, Table

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite


def dialect_insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that can be told what to do on a conflict. Only the dialect in use is imported."""
    insert: sqlite.Insert | postgresql.Insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    return insert


def upsert(
    connection: Connection, table: Table, key: Mapping[str, Any], values: Mapping[str, Any]
) -> Executable:
    insert = dialect_insert(connection.dialect.name, table).values({**key, **values})
    return insert.on_conflict_do_update(index_elements=list(key), set_=dict(values))


def adding(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert whose counts are added to those of a row with the same key."""
    insert = dialect_insert(dialect, table)
    sums = {
        column.name: column + insert.excluded[column.name] for column in table.c if not column.primary_key
    }
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
