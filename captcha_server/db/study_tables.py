"""The tables of studies."""

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table, Text

from captcha_server.db.schema import metadata, optional_json, owned_by, required

DISTANCES = ("l2", "ssim", "clarity", "colour_noise", "distance")

studies = Table(
    "studies",
    metadata,
    required("id", Integer, primary_key=True),
    required("slug", Text, unique=True),
    required("stage", Text),
    required("created_at", Double),
    required("design", JSON),
    optional_json("plan"),
    optional_json("solver_rates"),
    Column("opens_itself", Boolean),
    sqlite_autoincrement=True,
)

# A study's own copies. Nothing that happens to the corpus or the pool touches them.
stimuli = Table(
    "stimuli",
    metadata,
    required("study_id", owned_by("studies"), primary_key=True),
    required("source", Integer, primary_key=True),
    required("condition", Integer, primary_key=True),
    *(required(name, Text) for name in ("name", "category", "decoy")),
    *(required(name, Double) for name in DISTANCES),
    required("picture", LargeBinary),
)

participants = Table(
    "participants",
    metadata,
    required("id", Integer, primary_key=True),
    required("study_id", owned_by("studies"), index=True),
    required("key_digest", Text, unique=True),
    required("pseudonym", Text),
    required("standing", Text),  # The participant's status.
    required("place", Integer),  # Their slot.
    required("seen_at", Double),
    optional_json("answers"),
    Column("code", Text),
    # Keyed hashes, kept only while the participant is active, so that nobody can hold every slot.
    Column("client", Text),
    Column("network", Text),
    Index("ix_participants_slot", "study_id", "place"),
)

# A row is made when its trial is sent, and filled in once.
responses = Table(
    "responses",
    metadata,
    required("participant_id", owned_by("participants"), primary_key=True),
    required("position", Integer, primary_key=True),
    required("kind", Text),
    required("item", Integer),
    required("condition", Integer),
    required("served_at", Double),
    *(Column(name, Double) for name in ("answered_at", "time_ms", "exposure_ms", "pixel_ratio")),
    *(Column(name, Boolean) for name in ("correct", "hidden", "repeated")),
    *(Column(name, Integer) for name in ("rating", "viewport_width", "viewport_height")),
    *map(optional_json, ("selected", "clicks")),
    Column("input", Text),
)

payments = Table(
    "payments",
    metadata,
    required("key_digest", ForeignKey("participants.key_digest", ondelete="CASCADE"), primary_key=True),
    *(required(name, Text) for name in ("platform_id", "platform_study", "platform_session")),
)
