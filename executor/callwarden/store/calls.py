"""The stored call: a state machine whose transitions are conditional, so that only one of two racers wins.

pending_approval > approved > running > ok, failed, cancelled or unknown. A held call can also end as denied
or expired, and an operator can settle an unknown one.
"""

import functools
from datetime import timedelta
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import (
    ClauseElement,
    ColumnClause,
    Update,
    bindparam,
    delete,
    func,
    insert,
    literal_column,
    or_,
    select,
    text,
    update,
)

from callwarden.store.database import Connection, Row
from callwarden.store.sealing import Sealer
from callwarden.store.tables import approvals, calls, now

DELEGATED = "delegated"
"""Running, but in the hands of a task instead of a process, as a plan is."""
OPEN = ("pending_approval", "approved", "running", DELEGATED)
NO_CLAIM = {"idempotency_key": None, "fingerprint": None}
RETRY_WINDOW = timedelta(minutes=10)
_ENDED = ("ok", "failed", "cancelled", "denied", "invalid", "expired")

CREATE = insert(calls).values({column.name: bindparam(column.name) for column in calls.c})
_BY_ID = select(calls).where(calls.c.id == bindparam("id"))
_OWN = select(calls).where(calls.c.scope == bindparam("scope"))
_BY_KEY = _OWN.where(calls.c.idempotency_key == bindparam("key"))
_IDENTICAL = _OWN.where(calls.c.fingerprint == bindparam("fingerprint")).order_by(calls.c.id.desc()).limit(1)
_SAME_REQUEST = or_(
    calls.c.request_id == bindparam("request_id"),
    (calls.c.tool_call_id == bindparam("tool_call_id")) & (calls.c.run_id == bindparam("run_id")),
)
_RESENT = _IDENTICAL.where(_SAME_REQUEST)
_RETRIED = _IDENTICAL.where(
    or_(
        _SAME_REQUEST,
        calls.c.updated_at > bindparam("since"),
        *(calls.c.status == each for each in (*OPEN, "unknown")),
    )
)
_WITH_STATUS = select(calls).where(calls.c.status == bindparam("status")).order_by(calls.c.id)
_RUNNING = select(*(each for each in calls.c if each.name not in ("request", "result"))).where(
    calls.c.status == "running"
)
_HELD = calls.c.status == "pending_approval"
_HELD_COUNT = select(func.count()).where(_HELD, calls.c.scope == bindparam("scope"))
_HELD_AFTER = (
    select(calls)
    .where(
        _HELD,
        calls.c.tenant == bindparam("tenant"),
        calls.c.id > bindparam("after"),
        calls.c.expires_at > bindparam("now"),
    )
    .where(calls.c.id == func.coalesce(bindparam("only"), calls.c.id))
    .order_by(calls.c.id)
    .limit(1)
)
_FORGET_APPROVAL = delete(approvals).where(approvals.c.call_id == bindparam("id"))
_IS_PLAIN = (calls.c.status == "ok") & calls.c.fingerprint.is_(None) & (calls.c.risk == "read")
_SPENT = select(calls.c.id).where(_IS_PLAIN, calls.c.expires_at <= bindparam("now"))
_ANY_SPENT = _SPENT.limit(1)
_REMOVE_SPENT = delete(calls).where(calls.c.id.in_(_SPENT.limit(5000).correlate(None)))
_ROWID: ColumnClause[int] = literal_column("rowid")
_PLACE = select(_ROWID).select_from(calls).where(calls.c.id == bindparam("id"))
_NEXT_PLACES = (
    select(_ROWID)
    .select_from(calls)
    .where(_ROWID.between(bindparam("first"), bindparam("last")))
    .order_by(_ROWID)
    .limit(100)
)
_MOVE = text("UPDATE calls SET rowid = (SELECT max(rowid) + 1 FROM calls) WHERE rowid = :place")


def by_id(connection: Connection, call_id: str) -> Row | None:
    return connection.one(_BY_ID, id=call_id)


def by_key(connection: Connection, scope: str, key: str) -> Row | None:
    return connection.one(_BY_KEY, scope=scope, key=key)


def identical(connection: Connection, *, repeatable: bool, **marks: str | None) -> Row | None:
    """The latest call that one without a key would repeat. A repeatable tool needs the very same request."""
    return connection.one(_RESENT if repeatable else _RETRIED, since=now(-RETRY_WINDOW), **marks)


def with_status(connection: Connection, status: str) -> list[Row]:
    return connection.execute(_WITH_STATUS, status=status).fetchall()


def running(connection: Connection) -> list[Row]:
    """Without their sealed values, which can be large."""
    return connection.execute(_RUNNING).fetchall()


def due(connection: Connection, *statuses: str) -> list[Row]:
    """Some of the calls in these states whose time is up; by default, ended calls with results to forget."""
    return connection.execute(_due(statuses or _ENDED, connection.is_shared), now=now()).fetchall()


def count_held(connection: Connection, scope: str) -> int:
    return int(connection.execute(_HELD_COUNT, scope=scope).fetchall()[0][0])


def next_held(connection: Connection, tenant: str, after: str, only: str | None) -> Row | None:
    return connection.one(_HELD_AFTER, tenant=tenant, after=after, only=only, now=now())


def change(connection: Connection, seen: Row | dict[str, Any], **changes: Any) -> bool:
    """Applies only if the call still has the status and the owner that were seen."""
    conditions = {f"seen_{name}": seen[name] for name in ("id", "status", "owner", "epoch")}
    return connection.execute(_update(*changes), **conditions, **changes).rowcount == 1


def forget_results(connection: Connection, rows: list[Row]) -> None:
    """The keys stay, so that a late repeat is still not a second effect."""
    for row in rows:
        if change(connection, row, request=None, result=None, expires_at=None):
            connection.execute(_FORGET_APPROVAL, id=row["id"])


def has_spent_reads(connection: Connection) -> bool:
    """A cluster stores plain reads while later calls may refer to them. They have no key to remember."""
    return connection.is_shared and connection.one(_ANY_SPENT, now=now()) is not None


def remove_spent_reads(connection: Connection) -> None:
    connection.execute(_REMOVE_SPENT, now=now())


def place_of(connection: Connection, call_id: str) -> int:
    """PostgreSQL's rows have no place to be moved from."""
    return 0 if connection.is_shared else int(connection.execute(_PLACE, id=call_id).fetchall()[0][0])


def move_to_new_pages(connection: Connection, first: int, last: int) -> int:
    """Moves some of the rows at these places to the table's end, and gives the place to go on from.

    Rows grow and shrink, so SQLite shifts them between pages and leaves copies behind. Emptied pages are zeroed.
    """
    if connection.is_shared:
        return last + 1
    places = [row[0] for row in connection.execute(_NEXT_PLACES, first=first, last=last).fetchall()]
    for place in places:
        connection.execute(_MOVE, place=place)
    return int(places[-1] if places else last) + 1


@functools.cache
def _due(statuses: tuple[str, ...], but_plain_reads: bool) -> ClauseElement:
    found = select(calls).where(
        or_(*(calls.c.status == each for each in statuses)), calls.c.expires_at <= bindparam("now")
    )
    return (found.where(~_IS_PLAIN) if but_plain_reads else found).limit(100)


@functools.cache
def _update(*columns: str) -> Update:
    seen = (calls.c[name] == bindparam(f"seen_{name}") for name in ("id", "status", "owner", "epoch"))
    return update(calls).where(*seen).values({name: bindparam(name) for name in columns})


def seal_request(sealer: Sealer, call_id: str, request: dict[str, Any]) -> bytes:
    return sealer.seal(to_json(request), f"{call_id}/request")


def request_of(sealer: Sealer, row: Row) -> dict[str, Any]:
    request: dict[str, Any] = from_json(sealer.unseal(row["request"], f"{row['id']}/request"))
    return request
