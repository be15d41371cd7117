"""Audits, the gate's verdicts, jobs, and recipes by site."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "verdicts",
        sa.Column(
            "recipe_id", sa.Integer, sa.ForeignKey("recipes.id"), primary_key=True, autoincrement=False
        ),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("evidence", sa.Double, nullable=False),
        sa.Column("sources", sa.Integer, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
    )
    op.create_table(
        "audits",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("recipe_id", sa.Integer, sa.ForeignKey("recipes.id"), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("report", sa.JSON, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("order", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("starts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("leased_until", sa.Double, nullable=False, server_default="0"),
        sa.Column("progress", sa.Double, nullable=False, server_default="0"),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.Text),
        sqlite_autoincrement=True,
    )
    op.add_column("recipes", sa.Column("fault", sa.Text))
    op.add_column("sources", sa.Column("rejected_by", sa.Integer, nullable=False, server_default="0"))
    op.drop_column("pool_state", "generator_error")
    op.add_column("pool_state", sa.Column("previous_recipe_id", sa.Integer))
    op.add_column("sites", sa.Column("recipe_id", sa.Integer))
    op.add_column("sites", sa.Column("previous_recipe_id", sa.Integer))
    op.create_index("ix_tiles_recipe_id", "tiles", ["recipe_id", "source_id"])
