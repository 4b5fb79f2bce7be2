"""The tables of tasks."""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table, Text

from callwarden.store.tables import metadata

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("caller", Text, nullable=False),  # JSON: a reference, never a token.
    Column("kind", Text, nullable=False),
    Column("title", Text, nullable=False),  # A tool's name. Never a caller's own text.
    Column("run_id", Text),
    Column("tool_call_id", Text),
    Column("request_id", Text),
    Column("idempotency_key", Text),  # A keyed digest, like the fingerprint.
    Column("fingerprint", Text, nullable=False),
    Column("claims", Integer, nullable=False),  # 0 once it has ended so that a repeat should run.
    Column(
        "request", LargeBinary
    ),  # Sealed JSON: the caller, the kind's payload, and where to send a notice.
    Column("status", Text, nullable=False),
    Column("call_id", Text),  # The latest call, and in the end the one whose result is the task's.
    Column("result", LargeBinary),  # Sealed. Only where no stored call has it.
    Column("last_event", Integer, nullable=False),
    Column("cancelled_at", Text),
    Column("created_at", Text, nullable=False),
    Column("updated_at", Text, nullable=False),
    Column("expires_at", Text),  # Null while anything remains to be done, be it only a notice.
    Index("tasks_by_owner", "scope", "id"),
    Index("tasks_by_key", "scope", "idempotency_key"),
    Index("tasks_by_fingerprint", "scope", "fingerprint"),
    Index("tasks_by_expiry", "expires_at"),
)

task_steps = Table(
    "task_steps",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),  # A keyed digest of the step and its iteration.
    Column("call_id", Text, nullable=False),
    Column("status", Text, nullable=False),  # The call's, as last seen.
    Column("is_open", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("result", LargeBinary),  # Sealed. Only where the call was not stored, as with a refusal.
    Index("task_steps_by_call", "call_id"),
    Index("task_steps_open", "is_open", "task_id"),
)

task_events = Table(
    "task_events",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),  # Sealed JSON.
)

task_values = Table(
    "task_values",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),  # A keyed digest.
    Column("content", LargeBinary, nullable=False),  # Sealed.
)
