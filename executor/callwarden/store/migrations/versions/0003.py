"""Tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("id", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("tenant", "scope", "caller", "kind", "title")
        ),
        *(sa.Column(name, sa.Text) for name in ("run_id", "tool_call_id", "request_id", "idempotency_key")),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("claims", sa.Integer, nullable=False),
        sa.Column("request", sa.LargeBinary),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("call_id", sa.Text),
        sa.Column("result", sa.LargeBinary),
        sa.Column("last_event", sa.Integer, nullable=False),
        sa.Column("cancelled_at", sa.Text),
        sa.Column("created_at", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Text),
    )
    op.create_index("tasks_by_owner", "tasks", ["scope", "id"])
    op.create_index("tasks_by_key", "tasks", ["scope", "idempotency_key"])
    op.create_index("tasks_by_fingerprint", "tasks", ["scope", "fingerprint"])
    op.create_index("tasks_by_expiry", "tasks", ["expires_at"])
    op.create_table(
        "task_steps",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("is_open", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("result", sa.LargeBinary),
    )
    op.create_index("task_steps_by_call", "task_steps", ["call_id"])
    op.create_index("task_steps_open", "task_steps", ["is_open", "task_id"])
    op.create_table(
        "task_events",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "task_values",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
