"""Keys, calls, the audit and artifacts."""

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
            "id tenant scope caller tool tool_version risk rights policy_revision fingerprint status owner "
            "created_at updated_at",
            "run_id tool_call_id idempotency_key",
        ),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("arguments", sa.LargeBinary),
        sa.Column("result", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id"),
    )
    for name, columns, unique, condition in (
        ("calls_by_key", ["scope", "idempotency_key"], True, sa.text("idempotency_key IS NOT NULL")),
        ("running_calls", ["owner"], False, sa.text("status = 'running'")),
    ):
        op.create_index(
            name, "calls", columns, unique=unique, sqlite_where=condition, postgresql_where=condition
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
