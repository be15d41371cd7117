"""Eras of tickets, and the client and network of active participants."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    ticket_era = op.create_table(
        "ticket_era",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("forgotten_until", sa.Double, nullable=False),
    )
    op.bulk_insert(ticket_era, [{"number": 0, "forgotten_until": 0}])
    op.alter_column("buckets", "poured_at", new_column_name="changed_at")
    for name in ("client", "network"):
        op.add_column("participants", sa.Column(name, sa.Text))
