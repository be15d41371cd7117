"""The client and network of active participants."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("client", "network"):
        op.add_column("participants", sa.Column(name, sa.Text))
