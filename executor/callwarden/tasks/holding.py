"""Stops the clock of the results and files that a plan may need, until the plan has ended.

What is held has, for its time of expiry, a text that sorts after every time and names the task. The latest
holder counts: a plan takes over from the plan that it called, or that it resumes.
"""

from collections.abc import Iterable

from sqlalchemy import bindparam, or_, update

from callwarden.audit.journal import Journal
from callwarden.pipeline.result import Result
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.tables import artifacts, now
from callwarden.store.tables import calls as stored

_NEVER = "9999 "
_ENDED = ("ok", "failed", "cancelled", "denied", "invalid", "expired")
_HOLD_FILE = (
    update(artifacts)
    .where(artifacts.c.id == bindparam("file"), artifacts.c.expires_at > bindparam("now"))
    .values(expires_at=bindparam("mark"))
)
_FREE_FILES = (
    update(artifacts).where(artifacts.c.expires_at == bindparam("mark")).values(expires_at=bindparam("until"))
)
_FREE_CALLS = (
    update(stored)
    .where(or_(*(stored.c.status == each for each in _ENDED)), stored.c.expires_at == bindparam("mark"))
    .values(expires_at=bindparam("until"))
)


def is_held(call: Row) -> bool:
    return bool(call["expires_at"] and call["expires_at"].startswith(_NEVER))


def hold(journal: Journal, task_id: str, call_ids: Iterable[str]) -> None:
    """A plan's result is released through its steps' calls, so those are held with it."""
    for call_id in call_ids:
        call = calls.by_id(journal.connection, call_id)
        if call and call["status"] in _ENDED and call["result"] and call["request"]:
            calls.change(journal.connection, call, expires_at=_NEVER + task_id)
            for file in Result.of(journal.sealer, call).artifacts:
                journal.execute(_HOLD_FILE, file=file["id"], now=now(), mark=_NEVER + task_id)
            hold(journal, task_id, calls.request_of(journal.sealer, call).get("parts", ()))


def free(journal: Journal, task_id: str, calls_until: str, files_until: str) -> None:
    journal.execute(_FREE_CALLS, mark=_NEVER + task_id, until=calls_until)
    journal.execute(_FREE_FILES, mark=_NEVER + task_id, until=files_until)
