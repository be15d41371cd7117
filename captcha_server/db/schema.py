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

REVISION = "0007"
"""The newest migration. A database already there opens without importing Alembic."""


class Corpus(StrEnum):
    OWN = "own"
    STARTER = "starter"
    STUDY = "study"
    """The operator's pictures that were set aside for studies."""
    UNSORTED = "unsorted"
    """Pictures with no confirmed label. Their categories are a model's suggestions."""


DISTANCES = ("l2", "ssim", "clarity", "colour_noise", "distance")
SOLVE_SECONDS = (2, 3, 4, 6, 8, 12, 16, 24, 40, 3600)
TRAFFIC_COUNTS = (
    *("grids", "answers", "passes", "failures", "first_tries", "first_passes", "proofs"),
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


def _column(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def _optional_json(name: str) -> Column[Any]:
    return Column(name, JSON(none_as_null=True))


def _owner(table: str) -> ForeignKey:
    return ForeignKey(f"{table}.id", ondelete="CASCADE")


secrets = Table("secrets", metadata, _column("name", Text, primary_key=True), _column("value", Text))

recipes = Table(
    "recipes",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("name", Text),
    _column("version", Integer),
    _column("settings", JSON),
    _column("created_at", Double),
    Column("fault", Text),
    UniqueConstraint("name", "version"),
)

# The gate's, on the operator's corpus. A fingerprint tells which state of the corpus was judged.
verdicts = Table(
    "verdicts",
    metadata,
    _column("recipe_id", ForeignKey("recipes.id"), primary_key=True, autoincrement=False),
    _column("passed", Boolean),
    _column("evidence", Double),
    _column("sources", Integer),
    _column("fingerprint", Text),
)

audits = Table(
    "audits",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("recipe_id", ForeignKey("recipes.id"), index=True),
    _column("created_at", Double),
    _column("fingerprint", Text),
    _column("report", JSON),
)

jobs = Table(
    "jobs",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("kind", Text),
    _column("order", JSON),
    _column("state", Text, index=True),
    _column("created_at", Double),
    _column("starts", Integer, server_default="0"),
    _column("leased_until", Double, server_default="0"),
    _column("progress", Double, server_default="0"),
    _optional_json("result"),
    Column("error", Text),
    sqlite_autoincrement=True,
)

# One row. Its counts of changes tell other processes that what they have cached is stale.
pool_state = Table(
    "pool_state",
    metadata,
    _column("id", Integer, primary_key=True, autoincrement=False),
    _column("version", BigInteger),
    _column("restocks", BigInteger, server_default="0"),
    _column("restores", BigInteger, server_default="0"),
    Column("recipe_id", ForeignKey("recipes.id")),
    Column("previous_recipe_id", Integer),
)

# Processes cache categories, sources and tiles by id, so SQLite must never hand out an id twice.
categories = Table(
    "categories",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("corpus", Text),
    _column("key", Text),
    _column("name", Text),
    _column("translations", JSON, server_default="{}"),
    UniqueConstraint("corpus", "key"),
    sqlite_autoincrement=True,
)

# Each pair is here both ways round.
look_alikes = Table(
    "look_alikes",
    metadata,
    _column("category_id", _owner("categories"), primary_key=True),
    _column("other_id", _owner("categories"), primary_key=True),
)

sources = Table(
    "sources",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("category_id", ForeignKey("categories.id"), index=True),
    Column("decoy_id", ForeignKey("categories.id"), index=True),
    _column("name", Text),
    _column("file_digest", LargeBinary, unique=True),
    _column("pixel_digest", LargeBinary, unique=True),
    _column("thumbnail", LargeBinary),
    _column("showings", BigInteger, server_default="0"),
    _column("reveals", BigInteger, server_default="0"),
    _column("misses", BigInteger, server_default="0"),
    Column("set_aside_at", Double),
    _column("rejections", Integer, server_default="0"),
    _column("rejected_at", Double, server_default="0"),
    _column("rejected_by", Integer, server_default="0"),
    # An earlier source that is nearly the same, 0 for none, or null until compared.
    Column("twin_id", Integer),
    Column("confidence", Double),  # A model's, in the category that it suggested.
    _column("leased_until", Double, server_default="0"),
    sqlite_autoincrement=True,
)

source_pictures = Table(
    "source_pictures",
    metadata,
    _column("source_id", _owner("sources"), primary_key=True),
    _column("png", LargeBinary),
)

tiles = Table(
    "tiles",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("source_id", _owner("sources"), index=True),
    _column("recipe_id", ForeignKey("recipes.id")),
    _column("created_at", Double),
    _column("showings", BigInteger, server_default="0"),
    _column("clarity", Double),
    _column("colour_noise", Double),
    _column("lean", Double),
    Index("ix_tiles_recipe_id", "recipe_id", "source_id"),
    sqlite_autoincrement=True,
)

tile_pictures = Table(
    "tile_pictures",
    metadata,
    _column("tile_id", _owner("tiles"), primary_key=True),
    _column("jpeg", LargeBinary),
)

sites = Table(
    "sites",
    metadata,
    _column("sitekey", Text, primary_key=True),
    _column("secret_digest", LargeBinary, unique=True),
    _column("hostnames", JSON),
    _column("allow_starter", Boolean),
    _column("difficulty", Text, server_default="normal"),
    _column("contact", Text, server_default=""),
    _column("proof_route", Boolean, server_default=true()),
    Column("recipe_id", Integer),
    Column("previous_recipe_id", Integer),
    _column("created_at", Double),
)

# Proofs of work, challenges and tokens that were used, until they would have expired anyway. A ticket has one
# expiry, so the key is as unique as its nonce, and rows that are written together share a page.
spent = Table(
    "spent",
    metadata,
    _column("expires_at", Double, primary_key=True),
    _column("nonce", Text, primary_key=True),
    Column("retry_key", Text),
    sqlite_with_rowid=False,
)

# One row. See challenges/tickets.py.
ticket_era = Table(
    "ticket_era",
    metadata,
    _column("number", Integer, primary_key=True, autoincrement=False),
    _column("forgotten_until", Double),
)

# Recent attempts, by site and by keyed hashes of the client and its network. See challenges/buckets.py.
buckets = Table(
    "buckets",
    metadata,
    _column("key", Text, primary_key=True),
    _column("changed_at", Double),
    _column("drained_at", Double),
    _column("ceiling", Double),
    sqlite_with_rowid=False,
)

traffic = Table(
    "traffic",
    metadata,
    _column("hour", Integer, primary_key=True),
    _column("sitekey", Text, primary_key=True),
    _column("recipe_id", Integer, primary_key=True),
    *(_column(name, BigInteger) for name in TRAFFIC_COUNTS),
)

# Every worker's API replies since the install began. See challenges/counters.py.
replies = Table(
    "replies",
    metadata,
    *(_column(name, Text, primary_key=True) for name in ("endpoint", "outcome", "measure")),
    _column("amount", BigInteger),
)

generators = Table(
    "generators",
    metadata,
    _column("name", Text, primary_key=True),
    _column("seen_at", Double),
    Column("device", Text),
    Column("tiles_an_hour", Double),
)

users = Table("users", metadata, _column("name", Text, primary_key=True), _column("password_hash", Text))

sign_ins = Table(
    "sign_ins",
    metadata,
    _column("key_digest", Text, primary_key=True),
    _column("user", ForeignKey("users.name", ondelete="CASCADE")),
    _column("expires_at", Double),
)

changes = Table(
    "changes",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("made_at", Double),
    _column("author", Text),
    _column("text", Text),
)

studies = Table(
    "studies",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("slug", Text, unique=True),
    _column("stage", Text),
    _column("created_at", Double),
    _column("design", JSON),
    _optional_json("plan"),
    _optional_json("solver_rates"),
    sqlite_autoincrement=True,
)

# A study's own copies. Nothing that happens to the corpus or the pool touches them.
stimuli = Table(
    "stimuli",
    metadata,
    _column("study_id", _owner("studies"), primary_key=True),
    _column("source", Integer, primary_key=True),
    _column("condition", Integer, primary_key=True),
    *(_column(name, Text) for name in ("name", "category", "decoy")),
    *(_column(name, Double) for name in DISTANCES),
    _column("picture", LargeBinary),
)

participants = Table(
    "participants",
    metadata,
    _column("id", Integer, primary_key=True),
    _column("study_id", _owner("studies"), index=True),
    _column("key_digest", Text, unique=True),
    _column("pseudonym", Text),
    _column("standing", Text),
    _column("place", Integer),
    _column("seen_at", Double),
    _optional_json("answers"),
    # Keyed hashes, kept only while the participant is active, so that nobody can hold every slot.
    Column("client", Text),
    Column("network", Text),
)

# A row is made when its trial is sent, and filled in once.
responses = Table(
    "responses",
    metadata,
    _column("participant_id", _owner("participants"), primary_key=True),
    _column("position", Integer, primary_key=True),
    _column("kind", Text),
    _column("item", Integer),
    _column("condition", Integer),
    _column("served_at", Double),
    *(Column(name, Double) for name in ("answered_at", "time_ms", "exposure_ms", "pixel_ratio")),
    *(Column(name, Boolean) for name in ("correct", "hidden", "repeated")),
    *(Column(name, Integer) for name in ("rating", "viewport_width", "viewport_height")),
    *map(_optional_json, ("selected", "clicks")),
    Column("input", Text),
)

payments = Table(
    "payments",
    metadata,
    _column("key_digest", ForeignKey("participants.key_digest", ondelete="CASCADE"), primary_key=True),
    *(_column(name, Text) for name in ("platform_id", "platform_study", "platform_session")),
)
