"""Leases, and what the nodes of a cluster share that one machine keeps in memory or in files."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("writers", sa.Column("holder", sa.Text))
    op.add_column("writers", sa.Column("expires_at", sa.Double))
    op.create_table(
        "paces",
        sa.Column("bucket", sa.Text, primary_key=True),
        sa.Column("owed", sa.Double, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_table(
        "places",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("writer", sa.Text, nullable=False),
    )
    op.create_index("places_by_owner", "places", ["owner"])
    op.create_table(
        "generations",
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "files",
        sa.Column("folder", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("written", sa.Double, nullable=False),
    )
