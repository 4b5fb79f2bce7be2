"""A second factor for key holders: RFC 6238 codes, each good once."""

import hmac
import os
import time
from datetime import timedelta

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from sqlalchemy import bindparam, delete, insert, select, update

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.identity import keys
from callwarden.store.tables import now, totp

MAX_FAILURES = 5
LOCKED_MINUTES = 15
_STEP_SECONDS = 30

_READ = select(totp).where(totp.c.key_id == bindparam("key"))
_WRITE = (
    update(totp)
    .where(totp.c.key_id == bindparam("key"))
    .values({name: bindparam(name) for name in ("last_step", "failures", "failed_at")})
)


def enrol(journal: Journal, key_id: str, by: str | None = None) -> str:
    """Gives the key a new secret, and returns the URI that an authenticator app reads."""
    secret = os.urandom(20)
    with journal.transaction():
        holder = keys.holder_of(journal.connection, key_id)
        journal.execute(delete(totp).where(totp.c.key_id == key_id))
        sealed = journal.sealer.seal(secret, f"{key_id}/totp")
        journal.execute(insert(totp).values(key_id=key_id, secret=sealed, last_step=0, failures=0))
        journal.append(Record(holder.tenant, "totp_enrolled", {"key_id": key_id}, {"operator": by}))
    return _generator(secret).get_provisioning_uri(f"{holder.subject} ({holder.tenant})", "Callwarden")


def spend(journal: Journal, key_id: str, code: str) -> str:
    """Why the code does not count; empty if it does. Call it inside a transaction."""
    row = journal.connection.one(_READ, key=key_id)
    if row is None:
        return "This key has no TOTP secret. An operator makes one with: callwarden keys totp"
    failures = row["failures"] if (row["failed_at"] or "") > now(timedelta(minutes=-LOCKED_MINUTES)) else 0
    if failures >= MAX_FAILURES:
        return f"Too many wrong codes. Wait {LOCKED_MINUTES} minutes."
    generator, current = (
        _generator(journal.sealer.unseal(row["secret"], f"{key_id}/totp")),
        int(time.time() // _STEP_SECONDS),
    )
    for step in range(max(current - 1, row["last_step"] + 1), current + 2):
        if hmac.compare_digest(generator.generate(step * _STEP_SECONDS), code.replace(" ", "").encode()):
            journal.execute(_WRITE, key=key_id, last_step=step, failures=0, failed_at=None)
            return ""
    journal.execute(_WRITE, key=key_id, last_step=row["last_step"], failures=failures + 1, failed_at=now())
    return "The code is wrong, or was already used. Use the next one."


def _generator(secret: bytes) -> TOTP:
    return TOTP(secret, 6, SHA1(), _STEP_SECONDS)
