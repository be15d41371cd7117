"""Corpus, recipes, pool, sites and spent nonces."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(name: str, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *arguments, nullable=False, **options)


def upgrade() -> None:
    op.create_table("secrets", required("name", sa.Text, primary_key=True), required("value", sa.Text))
    op.create_table(
        "recipes",
        required("id", sa.Integer, primary_key=True),
        required("name", sa.Text),
        required("version", sa.Integer),
        required("settings", sa.JSON),
        required("created_at", sa.Double),
        sa.UniqueConstraint("name", "version"),
    )
    pool_state = op.create_table(
        "pool_state",
        required("id", sa.Integer, primary_key=True, autoincrement=False),
        required("version", sa.BigInteger),
        sa.Column("recipe_id", sa.Integer, sa.ForeignKey("recipes.id")),
        sa.Column("generator_error", sa.Text),
    )
    op.bulk_insert(pool_state, [{"id": 1, "version": 0}])
    op.create_table(
        "categories",
        required("id", sa.Integer, primary_key=True),
        required("corpus", sa.Text),
        required("key", sa.Text),
        required("name", sa.Text),
        sa.UniqueConstraint("corpus", "key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sources",
        required("id", sa.Integer, primary_key=True),
        required("category_id", sa.Integer, sa.ForeignKey("categories.id"), index=True),
        sa.Column("decoy_id", sa.Integer, sa.ForeignKey("categories.id"), index=True),
        required("name", sa.Text),
        required("file_digest", sa.LargeBinary, unique=True),
        required("pixel_digest", sa.LargeBinary, unique=True),
        required("thumbnail", sa.LargeBinary),
        required("showings", sa.BigInteger, server_default="0"),
        required("rejections", sa.Integer, server_default="0"),
        required("rejected_at", sa.Double, server_default="0"),
        required("leased_until", sa.Double, server_default="0"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "source_pictures",
        required("source_id", sa.Integer, sa.ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
        required("png", sa.LargeBinary),
    )
    op.create_table(
        "tiles",
        required("id", sa.Integer, primary_key=True),
        required("source_id", sa.Integer, sa.ForeignKey("sources.id", ondelete="CASCADE"), index=True),
        required("recipe_id", sa.Integer, sa.ForeignKey("recipes.id")),
        required("created_at", sa.Double),
        required("showings", sa.BigInteger, server_default="0"),
        required("clarity", sa.Double),
        required("colour_noise", sa.Double),
        required("lean", sa.Double),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tile_pictures",
        required("tile_id", sa.Integer, sa.ForeignKey("tiles.id", ondelete="CASCADE"), primary_key=True),
        required("jpeg", sa.LargeBinary),
    )
    op.create_table(
        "sites",
        required("sitekey", sa.Text, primary_key=True),
        required("secret_digest", sa.LargeBinary, unique=True),
        required("hostnames", sa.JSON),
        required("allow_starter", sa.Boolean),
        required("created_at", sa.Double),
    )
    op.create_table(
        "spent", required("nonce", sa.Text, primary_key=True), required("expires_at", sa.Double, index=True)
    )
