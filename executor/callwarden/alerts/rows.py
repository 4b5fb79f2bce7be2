"""The stored alert."""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import (
    Column,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    Update,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from callwarden.alerts.rule import Json
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.identity.caller import Caller
from callwarden.store.database import Connection, Row
from callwarden.store.sealing import Sealer
from callwarden.store.tables import metadata, now
from callwarden.tasks import rows as tasks

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),  # A keyed digest of the rule.
    Column("definition", LargeBinary, nullable=False),  # Sealed.
    Column("status", Text, nullable=False),  # waiting, ok, breached, failing, denied or stopped.
    Column("code", Text),
    Column("is_told", Integer, nullable=False),  # 1 from a breach's notice until a check finds it over.
    Column("next_at", Text),  # Null once it has stopped.
    Column("task_id", Text),  # The latest check.
    Column("checked_at", Text),
    Column("notified_at", Text),
    Column("created_at", Text, nullable=False),
    Index("alerts_by_tenant", "tenant", "id"),
    Index("alerts_by_time", "next_at"),
)

CREATE = insert(alerts).values({column.name: bindparam(column.name) for column in alerts.c})
OF_TENANT = select(alerts).where(alerts.c.tenant == bindparam("tenant")).order_by(alerts.c.id)
SAME = OF_TENANT.where(alerts.c.scope == bindparam("scope"), alerts.c.fingerprint == bindparam("fingerprint"))
COUNT = select(
    func.count().label("tenant"), func.count().filter(alerts.c.scope == bindparam("scope")).label("caller")
).where(alerts.c.tenant == bindparam("tenant"))
SOONEST = select(alerts).where(alerts.c.next_at.is_not(None)).order_by(alerts.c.next_at).limit(1)
_BY_ID = select(alerts).where(alerts.c.id == bindparam("id"))
_REMOVE = delete(alerts).where(alerts.c.id == bindparam("id"))


@dataclass(frozen=True)
class Stored:
    """What is sealed."""

    caller: Caller
    rule: Json
    since: datetime
    """When the caller last showed their credential."""

    def sealed(self, sealer: Sealer, alert_id: str) -> bytes:
        return sealer.seal(to_json(self), f"{alert_id}/alert")

    @classmethod
    def of(cls, sealer: Sealer, row: Row) -> Self:
        stored: Self = _adapter().validate_python(from_json(text_of(sealer, row)))
        return stored


@functools.cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(Stored)


def text_of(sealer: Sealer, row: Row) -> bytes:
    return sealer.unseal(row["definition"], f"{row['id']}/alert")


def written(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def by_id(connection: Connection, alert_id: str) -> Row | None:
    return connection.one(_BY_ID, id=alert_id)


def is_being_checked(connection: Connection, row: Row) -> bool:
    task = tasks.by_id(connection, row["task_id"]) if row["task_id"] else None
    return task is not None and task["status"] in tasks.OPEN


def change(connection: Connection, alert_id: str, **changes: Any) -> None:
    connection.execute(_update(*changes), alert=alert_id, **changes)


def remove(journal: Journal, row: Row) -> None:
    """A check that is under way is cancelled."""
    if is_being_checked(journal.connection, row):
        tasks.change(journal.connection, row["task_id"], cancelled_at=now())
    journal.execute(_REMOVE, id=row["id"])


def about(tenant: str, alert_id: str, status: str, caller: Caller, **facts: Any) -> Record:
    return Record(
        tenant, "alert", {"alert_id": alert_id, "status": status, **facts}, {"caller": caller.reference}
    )


@functools.cache
def _update(*columns: str) -> Update:
    return (
        update(alerts)
        .where(alerts.c.id == bindparam("alert"))
        .values({name: bindparam(name) for name in columns})
    )
