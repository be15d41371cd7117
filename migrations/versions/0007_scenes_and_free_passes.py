"""Scenes in place of the emoji corpus, passes without a grid, and eras of tickets."""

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
    op.drop_column("sites", "allow_starter")
    op.add_column("spent", sa.Column("reply", sa.Text))
    op.add_column("sources", sa.Column("rejected_for", sa.Text))
    for table, name, kind, default in (
        ("sites", "pictures", sa.Text(), "own"),
        ("sites", "puzzle", sa.Text(), "always"),
        ("sites", "protection", sa.JSON(), "{}"),
        ("tiles", "tuning", sa.Integer(), "0"),
        ("traffic", "free_passes", sa.BigInteger(), "0"),
        ("audits", "corpus", sa.Text(), "own"),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    audits = sa.table("audits", sa.column("corpus"), sa.column("report", sa.JSON))
    op.execute(audits.update().values(corpus=audits.c.report["corpus"].as_string()))
    _key_verdicts_by_corpus()
    _remove_emoji()


def _key_verdicts_by_corpus() -> None:
    """SQLite cannot change a primary key."""
    stored = op.get_bind().execute(sa.text("SELECT * FROM verdicts")).mappings().all()
    op.drop_table("verdicts")
    verdicts = op.create_table(
        "verdicts",
        sa.Column(
            "recipe_id", sa.Integer, sa.ForeignKey("recipes.id"), primary_key=True, autoincrement=False
        ),
        sa.Column("corpus", sa.Text, primary_key=True),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("evidence", sa.Double, nullable=False),
        sa.Column("sources", sa.Integer, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
    )
    op.bulk_insert(verdicts, [{**row, "corpus": "own"} for row in stored])


def _remove_emoji() -> None:
    """Tiles and pictures go with their sources. Studies hold copies of their own."""
    op.execute(
        "DELETE FROM sources WHERE category_id IN (SELECT id FROM categories WHERE corpus = 'starter')"
    )
    op.execute("DELETE FROM categories WHERE corpus = 'starter'")
