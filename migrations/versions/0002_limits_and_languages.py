"""Limits, each source's exposure, site options and translated categories."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "buckets",
        sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("poured_at", "drained_at", "ceiling")),
    )
    op.create_index("ix_buckets_drained_at", "buckets", ["drained_at"])
    op.add_column("categories", sa.Column("translations", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("sources", sa.Column("reveals", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("sources", sa.Column("misses", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("sources", sa.Column("set_aside_at", sa.Double))
    op.add_column("sites", sa.Column("difficulty", sa.Text, nullable=False, server_default="normal"))
    op.add_column("sites", sa.Column("contact", sa.Text, nullable=False, server_default=""))
    op.add_column("sites", sa.Column("proof_route", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("spent", sa.Column("retry_key", sa.Text))
