from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Executable, Table
lazy from sqlalchemy.dialects import postgresql, sqlite


def dialect_insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that can be told what to do on a conflict. Only the dialect in use is imported."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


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
