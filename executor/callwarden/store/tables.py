"""The schema. A change here needs a migration; a test compares the two. Times are RFC 3339 text in UTC."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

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
    # On PostgreSQL, the lease: a token of the process that holds it, and its end by the database's clock.
    Column("holder", Text),
    Column("expires_at", Double),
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
    Column("request_id", Text),
    # These two keyed digests are how a repeat finds the call. A call that had no effect gives them up.
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("request", LargeBinary),  # Sealed JSON: the final arguments, and what else running them needs.
    Column("status", Text, nullable=False),
    Column("result", LargeBinary),  # Sealed.
    Column("owner", Text, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("updated_at", Text, nullable=False),
    Column("expires_at", Text),  # Of the approval while the call waits; then of the request and result.
    Index("calls_by_key", "scope", "idempotency_key", unique=True),
    Index("calls_by_fingerprint", "scope", "fingerprint"),
    Index("calls_by_status", "status", "expires_at"),
)

approvals = Table(
    "approvals",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("state", LargeBinary, nullable=False),  # Sealed JSON: what policy asked for, and the votes.
)

totp = Table(
    "totp",
    metadata,
    Column("key_id", Text, primary_key=True),
    Column("secret", LargeBinary, nullable=False),  # Sealed.
    Column("last_step", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("failed_at", Text),
)

usage = Table(
    "usage",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("hour", Integer, primary_key=True),  # Since 1970.
    Column("millionths", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

switches = Table(
    "switches",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),  # Empty for every tenant.
    Column("since", Text, nullable=False),
)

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

# The tools and settings as the audit last told of them, so that it can tell what changed since.
recorded = Table(
    "recorded",
    metadata,
    Column("name", Text, primary_key=True),
    Column("state", Text, nullable=False),  # JSON.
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

# The rest is filled only on PostgreSQL. One machine keeps these things in memory or in files.
paces = Table(
    "paces",
    metadata,
    Column("bucket", Text, primary_key=True),
    Column("owed", Double, nullable=False),
    Column("since", Double, nullable=False),
)

places = Table(
    "places",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("owner", Text, primary_key=True),  # Of the budget for concurrent calls.
    Column("writer", Text, nullable=False),
    Index("places_by_owner", "owner"),
)

generations = Table(
    "generations",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),  # Rises when the tenant's cached outputs go stale.
)

files = Table(
    "files",
    metadata,
    Column("folder", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    Column("written", Double, nullable=False),
)


def now(ahead: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) + ahead).isoformat(timespec="microseconds")[:-6] + "Z"
