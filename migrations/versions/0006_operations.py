"""Narrower tables on the visitors' path, counts for metrics, and counts of restocks and restores."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    # Tickets are sealed differently from here on, so none of those spent before can be presented again.
    op.drop_table("spent")
    op.create_table(
        "spent",
        sa.Column("expires_at", sa.Double, primary_key=True),
        sa.Column("nonce", sa.Text, primary_key=True),
        sa.Column("retry_key", sa.Text),
        sqlite_with_rowid=False,
    )
    op.drop_table("buckets")
    op.create_table(
        "buckets",
        sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("poured_at", "drained_at", "ceiling")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "replies",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("endpoint", "outcome", "measure")),
        sa.Column("amount", sa.BigInteger, nullable=False),
    )
    for name in ("restocks", "restores"):
        op.add_column("pool_state", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
