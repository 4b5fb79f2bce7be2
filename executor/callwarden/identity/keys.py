"""API keys. A key is 256 random bits, so a plain hash protects it, and only the hash is stored."""

import functools
import hashlib
import hmac
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, insert, select, update

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.store.database import Connection, Row
from callwarden.store.tables import api_keys, now
from callwarden_policy.errors import SetupError

PREFIX = "cw_"
_UNKNOWN = "The API key is not known."
_BY_ID = select(api_keys).where(api_keys.c.id == bindparam("id"))


def create(
    journal: Journal,
    tenant: str,
    subject: str,
    roles: Sequence[str],
    *,
    attributes: Mapping[str, Any] | None = None,
    delegate: bool = False,
    expires_at: str | None = None,
    by: str | None = None,
) -> str:
    for name in (tenant, subject, *roles):
        if not (0 < len(name) <= 256 and name.isprintable() and name == name.strip()):
            raise SetupError(
                f"{name!r} is not a name: use 1 to 256 printable characters, without outer spaces"
            )
    key_id = secrets.token_hex(6)
    key = f"{PREFIX}{key_id}_{secrets.token_hex(32)}"
    grants = {"roles": sorted(set(roles)), "attributes": attributes or {}, "delegate": delegate}
    known = {"id": key_id, "tenant": tenant, "subject": subject, "expires_at": expires_at}
    with journal.transaction():
        stored = {"secret_hash": _hash(key), "grants": to_json(grants).decode(), "created_at": now()}
        journal.execute(insert(api_keys).values(known | stored))
        journal.append(
            Record(tenant, "key_created", {"key_id": key_id}, {"key": known | grants, "operator": by})
        )
    return key


def revoke(journal: Journal, key_or_id: str, by: str | None = None) -> None:
    key_id = id_of(key_or_id)
    with journal.transaction():
        rows = journal.execute(_BY_ID, id=key_id).fetchall()
        if not rows:
            raise SetupError(f"there is no key {key_id!r}. See: callwarden keys list")
        if not rows[0]["revoked_at"]:
            journal.execute(update(api_keys).where(api_keys.c.id == key_id).values(revoked_at=now()))
            journal.append(Record(rows[0]["tenant"], "key_revoked", {"key_id": key_id}, {"operator": by}))


def list_all(connection: Connection) -> list[dict[str, Any]]:
    shown = ("id", "tenant", "subject", "created_at", "expires_at", "revoked_at")
    rows = connection.execute(select(api_keys).order_by(api_keys.c.created_at))
    return [{name: row[name] for name in shown} | from_json(row["grants"]) for row in rows]


def authenticate(connection: Connection, key: str) -> Caller:
    """Reads the key's row for every call, so that a revocation holds at once."""
    row = connection.one(_BY_ID, id=id_of(key))
    if row is None:
        raise Unauthenticated(_UNKNOWN, "unknown_key")
    if not hmac.compare_digest(row["secret_hash"], _hash(key)):
        raise Unauthenticated(_UNKNOWN, "wrong_secret", row["tenant"], row["id"])
    return _holder(row)


def holder_of(connection: Connection, key_id: str) -> Caller:
    """Who holds the key now. For work that was deferred, and has only the key's id."""
    row = connection.one(_BY_ID, id=key_id)
    if row is None:
        raise Unauthenticated(_UNKNOWN, "unknown_key")
    return _holder(row)


def _holder(row: Row) -> Caller:
    if row["revoked_at"]:
        raise Unauthenticated("The API key was revoked.", "revoked_key", row["tenant"], row["id"])
    if row["expires_at"] and row["expires_at"] <= now():
        raise Unauthenticated("The API key has expired.", "expired_key", row["tenant"], row["id"])
    return _caller(row["id"], row["tenant"], row["subject"], row["grants"])


@functools.lru_cache(4096)
def _caller(key_id: str, tenant: str, subject: str, stored_grants: str) -> Caller:
    grants = from_json(stored_grants)
    roles = tuple(grants["roles"])
    return Caller(
        tenant, subject, roles, grants["attributes"], key_id=key_id, may_delegate=grants["delegate"]
    )


def id_of(key: str) -> str:
    return key.removeprefix(PREFIX).partition("_")[0]


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
