"""The tables. Times are Unix seconds. Pictures have tables of their own, so scans never read them."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    true,
)

REVISION = "0008"
"""The newest migration. A database already there opens without importing Alembic."""


class Corpus(StrEnum):
    OWN = "own"
    SCENES = "scenes"
    DEMO = "demo"
    """The scenes of the public demo, which no site serves."""
    STUDY = "study"
    """The operator's pictures that were set aside for studies."""
    UNSORTED = "unsorted"
    """Pictures with no confirmed label. Their categories are a model's suggestions."""

    @property
    def serves_in_pairs(self) -> bool:
        return self not in (Corpus.SCENES, Corpus.DEMO)


SOLVE_SECONDS = (2, 3, 4, 6, 8, 12, 16, 24, 40, 3600)
TRAFFIC_COUNTS = (
    *("grids", "answers", "passes", "failures", "first_tries", "first_passes", "proofs", "free_passes"),
    *(f"within_{seconds}" for seconds in SOLVE_SECONDS),
)


metadata = MetaData(
    naming_convention={
        "ix": "ix_%(column_0_label)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def required(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def optional_json(name: str) -> Column[Any]:
    return Column(name, JSON(none_as_null=True))


def owned_by(table: str) -> ForeignKey:
    return ForeignKey(f"{table}.id", ondelete="CASCADE")


secrets = Table("secrets", metadata, required("name", Text, primary_key=True), required("value", Text))

recipes = Table(
    "recipes",
    metadata,
    required("id", Integer, primary_key=True),
    required("name", Text),
    required("version", Integer),
    required("settings", JSON),
    required("created_at", Double),
    Column("fault", Text),
    UniqueConstraint("name", "version"),
)

# Whether a recipe is approved for a corpus. A fingerprint tells which state of the corpus was judged.
verdicts = Table(
    "verdicts",
    metadata,
    required("recipe_id", ForeignKey("recipes.id"), primary_key=True, autoincrement=False),
    required("corpus", Text, primary_key=True),
    required("passed", Boolean),
    required("evidence", Double),
    required("sources", Integer),
    required("fingerprint", Text),
)

audits = Table(
    "audits",
    metadata,
    required("id", Integer, primary_key=True),
    required("recipe_id", ForeignKey("recipes.id"), index=True),
    required("created_at", Double),
    required("fingerprint", Text),
    required("report", JSON),
    required("corpus", Text, server_default="own"),
)

jobs = Table(
    "jobs",
    metadata,
    required("id", Integer, primary_key=True),
    required("kind", Text),
    required("order", JSON),
    required("state", Text, index=True),
    required("created_at", Double),
    required("starts", Integer, server_default="0"),
    required("leased_until", Double, server_default="0"),
    required("progress", Double, server_default="0"),
    optional_json("result"),
    Column("error", Text),
    sqlite_autoincrement=True,
)

# One row. Its counts of changes tell other processes that what they have cached is stale.
pool_state = Table(
    "pool_state",
    metadata,
    required("id", Integer, primary_key=True, autoincrement=False),
    required("version", BigInteger),
    required("restocks", BigInteger, server_default="0"),
    required("restores", BigInteger, server_default="0"),
    Column("recipe_id", ForeignKey("recipes.id")),
    Column("previous_recipe_id", Integer),
)

# Processes cache categories, sources and tiles by id, so SQLite must never hand out an id twice.
categories = Table(
    "categories",
    metadata,
    required("id", Integer, primary_key=True),
    required("corpus", Text),
    required("key", Text),
    required("name", Text),
    required("translations", JSON, server_default="{}"),
    UniqueConstraint("corpus", "key"),
    sqlite_autoincrement=True,
)

# Each pair is here both ways round.
look_alikes = Table(
    "look_alikes",
    metadata,
    required("category_id", owned_by("categories"), primary_key=True),
    required("other_id", owned_by("categories"), primary_key=True),
)

sources = Table(
    "sources",
    metadata,
    required("id", Integer, primary_key=True),
    required("category_id", ForeignKey("categories.id"), index=True),
    Column("decoy_id", ForeignKey("categories.id"), index=True),
    required("name", Text),
    required("file_digest", LargeBinary, unique=True),
    required("pixel_digest", LargeBinary, unique=True),
    required("thumbnail", LargeBinary),
    required("showings", BigInteger, server_default="0"),
    required("reveals", BigInteger, server_default="0"),
    required("misses", BigInteger, server_default="0"),
    Column("set_aside_at", Double),
    required("rejections", Integer, server_default="0"),
    required("rejected_at", Double, server_default="0"),
    required("rejected_by", Integer, server_default="0"),
    # An earlier source that is nearly the same, 0 for none, or null until compared.
    Column("twin_id", Integer),
    Column("rejected_for", Text),
    Column("confidence", Double),  # A model's, in the category that it suggested.
    required("leased_until", Double, server_default="0"),
    sqlite_autoincrement=True,
)

source_pictures = Table(
    "source_pictures",
    metadata,
    required("source_id", owned_by("sources"), primary_key=True),
    required("png", LargeBinary),
)

tiles = Table(
    "tiles",
    metadata,
    required("id", Integer, primary_key=True),
    required("source_id", owned_by("sources"), index=True),
    required("recipe_id", ForeignKey("recipes.id")),
    required("created_at", Double),
    required("showings", BigInteger, server_default="0"),
    required("clarity", Double),
    required("colour_noise", Double),
    required("lean", Double),
    required("tuning", Integer, server_default="0"),  # The round of own surrogates that made it, or 0.
    Index("ix_tiles_recipe_id", "recipe_id", "source_id"),
    sqlite_autoincrement=True,
)

tile_pictures = Table(
    "tile_pictures",
    metadata,
    required("tile_id", owned_by("tiles"), primary_key=True),
    required("jpeg", LargeBinary),
)

sites = Table(
    "sites",
    metadata,
    required("sitekey", Text, primary_key=True),
    required("secret_digest", LargeBinary, unique=True),
    required("hostnames", JSON),
    required("pictures", Text, server_default="own"),
    required("puzzle", Text, server_default="always"),
    required("protection", JSON, server_default="{}"),  # The rules of forward authentication.
    required("difficulty", Text, server_default="normal"),
    required("contact", Text, server_default=""),
    required("proof_route", Boolean, server_default=true()),
    Column("recipe_id", Integer),
    Column("previous_recipe_id", Integer),
    required("created_at", Double),
)

# Proofs of work, challenges and tokens that were used, until they would have expired anyway. A ticket has one
# expiry, so the key is as unique as its nonce, and rows that are written together share a page.
spent = Table(
    "spent",
    metadata,
    required("expires_at", Double, primary_key=True),
    required("nonce", Text, primary_key=True),
    Column("retry_key", Text),
    Column("reply", Text),  # Encrypted, for a dashboard form that is sent twice.
    sqlite_with_rowid=False,
)

# One row. See challenges/tickets.py.
ticket_era = Table(
    "ticket_era",
    metadata,
    required("number", Integer, primary_key=True, autoincrement=False),
    required("forgotten_until", Double),
)

# Recent attempts, by site and by keyed hashes of the client and its network. See challenges/buckets.py.
buckets = Table(
    "buckets",
    metadata,
    required("key", Text, primary_key=True),
    required("changed_at", Double),
    required("drained_at", Double),
    required("ceiling", Double),
    sqlite_with_rowid=False,
)

traffic = Table(
    "traffic",
    metadata,
    required("hour", Integer, primary_key=True),
    required("sitekey", Text, primary_key=True),
    required("recipe_id", Integer, primary_key=True),
    *(required(name, BigInteger) for name in TRAFFIC_COUNTS),
)

# Every worker's API replies since the install began. See challenges/counters.py.
replies = Table(
    "replies",
    metadata,
    *(required(name, Text, primary_key=True) for name in ("endpoint", "outcome", "measure")),
    required("amount", BigInteger),
)

generators = Table(
    "generators",
    metadata,
    required("name", Text, primary_key=True),
    required("seen_at", Double),
    Column("device", Text),
    Column("tiles_an_hour", Double),
)

users = Table("users", metadata, required("name", Text, primary_key=True), required("password_hash", Text))

sign_ins = Table(
    "sign_ins",
    metadata,
    required("key_digest", Text, primary_key=True),
    required("user", ForeignKey("users.name", ondelete="CASCADE")),
    required("expires_at", Double),
)

changes = Table(
    "changes",
    metadata,
    required("id", Integer, primary_key=True),
    required("made_at", Double),
    required("author", Text),
    required("text", Text),
)
