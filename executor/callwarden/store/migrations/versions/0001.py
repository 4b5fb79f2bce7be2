"""Keys, calls, approvals, usage, the audit and artifacts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _texts(required: str, optional: str = "") -> list[sa.Column[Any]]:
    return [
        *(sa.Column(name, sa.Text, nullable=False) for name in required.split()),
        *(sa.Column(name, sa.Text) for name in optional.split()),
    ]


def upgrade() -> None:
    op.create_table(
        "api_keys",
        *_texts("id secret_hash tenant subject grants created_at", "expires_at revoked_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "writers",
        *_texts("name"),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "calls",
        *_texts(
            "id tenant scope caller tool tool_version risk rights policy_revision status owner "
            "created_at updated_at",
            "run_id tool_call_id request_id idempotency_key fingerprint expires_at",
        ),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("request", sa.LargeBinary),
        sa.Column("result", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("calls_by_key", "calls", ["scope", "idempotency_key"], unique=True)
    op.create_index("calls_by_fingerprint", "calls", ["scope", "fingerprint"])
    op.create_index("calls_by_status", "calls", ["status", "expires_at"])
    op.create_table(
        "approvals",
        *_texts("call_id"),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("call_id"),
    )
    op.create_table(
        "totp",
        *_texts("key_id", "failed_at"),
        sa.Column("secret", sa.LargeBinary, nullable=False),
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("key_id"),
    )
    op.create_table(
        "usage",
        *_texts("owner name"),
        sa.Column("hour", sa.Integer, nullable=False),
        sa.Column("millionths", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("owner", "name", "hour"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "switches", *_texts("kind name tenant since"), sa.PrimaryKeyConstraint("kind", "name", "tenant")
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        *_texts("tenant writer time kind", "call_id tool status run_id subject end_user"),
        *_texts("envelope hash details"),
    )
    op.create_index("audit_chains", "audit", ["tenant", "writer", "seq"], unique=True)
    op.create_index("audit_by_call", "audit", ["call_id"])
    op.create_table(
        "artifacts",
        *_texts("id call_id expires_at"),
        sa.Column("description", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("artifacts_by_expiry", "artifacts", ["expires_at"])
    op.create_table(
        "artifact_chunks",
        *_texts("artifact_id"),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("artifact_id", "start"),
    )
