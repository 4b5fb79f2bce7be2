"""The schema. A change here needs a migration; a test compares the two. Times are RFC 3339 text in UTC."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("grants", Text, nullable=False),  # JSON: roles, attributes, delegate.
    Column("created_at", Text, nullable=False),
    Column("expires_at", Text),
    Column("revoked_at", Text),
)

writers = Table(
    "writers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("epoch", Integer, nullable=False),
)

calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("scope", Text, nullable=False),  # Digest of who called: keys and results belong to it.
    Column("caller", Text, nullable=False),  # JSON: a reference to resolve again, never a token.
    Column("tool", Text, nullable=False),
    Column("tool_version", Text, nullable=False),
    Column("risk", Text, nullable=False),
    Column("rights", Text, nullable=False),  # Digest of the row and column rules that applied.
    Column("policy_revision", Text, nullable=False),
    Column("run_id", Text),
    Column("tool_call_id", Text),
    Column("idempotency_key", Text),  # Keyed digest.
    Column("fingerprint", Text, nullable=False),  # Keyed digest of the tool's name and arguments.
    Column("arguments", LargeBinary),  # Sealed.
    Column("status", Text, nullable=False),
    Column("result", LargeBinary),  # Sealed.
    Column("owner", Text, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("updated_at", Text, nullable=False),
)
_keyed, _running = text("idempotency_key IS NOT NULL"), text("status = 'running'")
Index(
    "calls_by_key",
    calls.c.scope,
    calls.c.idempotency_key,
    unique=True,
    sqlite_where=_keyed,
    postgresql_where=_keyed,
)
Index("running_calls", calls.c.owner, sqlite_where=_running, postgresql_where=_running)

# The envelope and the details are the record. The other columns repeat parts of them, for searching.
audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("writer", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("time", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("call_id", Text),
    Column("tool", Text),
    Column("status", Text),
    Column("run_id", Text),
    Column("subject", Text),
    Column("end_user", Text),
    Column("envelope", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("details", Text, nullable=False),
    Index("audit_chains", "tenant", "writer", "seq", unique=True),
    Index("audit_by_call", "call_id"),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("call_id", Text, nullable=False),
    Column("description", LargeBinary, nullable=False),  # Sealed JSON.
    Column("expires_at", Text, nullable=False),
    Index("artifacts_by_expiry", "expires_at"),
)

artifact_chunks = Table(
    "artifact_chunks",
    metadata,
    Column("artifact_id", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("content", LargeBinary, nullable=False),  # Sealed.
)


def now(ahead: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) + ahead).isoformat(timespec="microseconds")[:-6] + "Z"
