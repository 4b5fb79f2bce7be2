"""Alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("tenant", "scope", "fingerprint")),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("code", sa.Text),
        sa.Column("is_told", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("next_at", "task_id", "checked_at", "notified_at")),
        sa.Column("created_at", sa.Text, nullable=False),
    )
    op.create_index("alerts_by_tenant", "alerts", ["tenant", "id"])
    op.create_index("alerts_by_time", "alerts", ["next_at"])
