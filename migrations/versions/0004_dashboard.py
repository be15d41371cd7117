"""Operators and their changes, traffic by the hour, generators, and what the corpus pages need."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_COUNTS = ["grids", "answers", "passes", "failures", "first_tries", "first_passes", "proofs"]
_COUNTS += [f"within_{seconds}" for seconds in (2, 3, 4, 6, 8, 12, 16, 24, 40, 3600)]


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("password_hash", sa.Text, nullable=False),
    )
    op.create_table(
        "sign_ins",
        sa.Column("key_digest", sa.Text, primary_key=True),
        sa.Column("user", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "changes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "traffic",
        sa.Column("hour", sa.Integer, primary_key=True),
        sa.Column("sitekey", sa.Text, primary_key=True),
        sa.Column("recipe_id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTS),
    )
    op.create_table(
        "generators",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("tiles_an_hour", sa.Double),
    )
    op.create_table(
        "look_alikes",
        *(
            sa.Column(name, sa.Integer, sa.ForeignKey("categories.id", ondelete="CASCADE"), primary_key=True)
            for name in ("category_id", "other_id")
        ),
    )
    op.add_column("sources", sa.Column("twin_id", sa.Integer))
    op.add_column("sources", sa.Column("confidence", sa.Double))
