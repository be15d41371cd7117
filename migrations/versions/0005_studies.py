"""Studies, their stimuli, participants, responses and payment lists."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _owner(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("slug", sa.Text, nullable=False, unique=True),
        *_required(sa.Text, "stage"),
        *_required(sa.Double, "created_at"),
        *_required(sa.JSON, "design"),
        *_optional(sa.JSON, "plan", "solver_rates"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "stimuli",
        sa.Column("study_id", sa.Integer, _owner("studies.id"), primary_key=True),
        sa.Column("source", sa.Integer, primary_key=True),
        sa.Column("condition", sa.Integer, primary_key=True),
        *_required(sa.Text, "name", "category", "decoy"),
        *_required(sa.Double, "l2", "ssim", "clarity", "colour_noise", "distance"),
        *_required(sa.LargeBinary, "picture"),
    )
    op.create_table(
        "participants",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("study_id", sa.Integer, _owner("studies.id"), nullable=False, index=True),
        sa.Column("key_digest", sa.Text, nullable=False, unique=True),
        *_required(sa.Text, "pseudonym", "standing"),
        *_required(sa.Integer, "place"),
        *_required(sa.Double, "seen_at"),
        *_optional(sa.JSON, "answers"),
    )
    op.create_table(
        "responses",
        sa.Column("participant_id", sa.Integer, _owner("participants.id"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *_required(sa.Text, "kind"),
        *_required(sa.Integer, "item", "condition"),
        *_required(sa.Double, "served_at"),
        *_optional(sa.Double, "answered_at", "time_ms", "exposure_ms", "pixel_ratio"),
        *_optional(sa.Boolean, "correct", "hidden", "repeated"),
        *_optional(sa.Integer, "rating", "viewport_width", "viewport_height"),
        *_optional(sa.JSON, "selected", "clicks"),
        *_optional(sa.Text, "input"),
    )
    op.create_table(
        "payments",
        sa.Column("key_digest", sa.Text, _owner("participants.key_digest"), primary_key=True),
        *_required(sa.Text, "platform_id", "platform_study", "platform_session"),
    )
