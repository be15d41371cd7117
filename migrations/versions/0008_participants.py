"""Participants' codes, clients and networks, an index of their slots, and studies that open themselves."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("code", "client", "network"):
        op.add_column("participants", sa.Column(name, sa.Text))
    op.create_index("ix_participants_slot", "participants", ["study_id", "place"])
    op.add_column("studies", sa.Column("opens_itself", sa.Boolean))
