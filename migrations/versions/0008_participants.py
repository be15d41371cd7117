"""A participant's code, their client and network while they are active, and an index of slots."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("code", "client", "network"):
        op.add_column("participants", sa.Column(name, sa.Text))
    op.create_index("ix_participants_slot", "participants", ["study_id", "place"])
