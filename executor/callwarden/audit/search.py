"""Turns stored rows back into records."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import func, select

from callwarden.audit.record import UNREADABLE, details_of
from callwarden.store.database import Connection, Row
from callwarden.store.tables import audit

_NEWEST = select(func.coalesce(func.max(audit.c.id), 0))


def newest_id(connection: Connection) -> int:
    return int(connection.execute(_NEWEST).fetchall()[0][0])


def record_of(row: Row | Mapping[str, Any]) -> dict[str, Any]:
    """The envelope, with its hash and the details' values. `erased` names those that are gone."""
    envelope: dict[str, Any] = from_json(row["envelope"])
    details = {detail.name: detail.value for detail in details_of(row["details"])}
    erased = [name for name in envelope["details"] if name not in details]
    return envelope | {"hash": row["hash"], "details": details} | ({"erased": erased} if erased else {})


def record_or_stub(row: Row) -> dict[str, Any]:
    """One damaged record must not hide the others."""
    try:
        return record_of(row)
    except UNREADABLE:
        place = {name: str(row[name]) for name in ("tenant", "writer", "seq", "time", "hash")}
        return place | {"kind": "unreadable", "details": {}}


def search(
    connection: Connection, filters: Mapping[str, str | None], limit: int | None
) -> list[dict[str, Any]]:
    """The newest `limit` records whose columns equal the filters, oldest first. It scans; see `Archive`."""
    conditions = [audit.c[name] == value for name, value in filters.items() if value is not None]
    rows = connection.execute(select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(limit))
    return [record_of(row) for row in reversed(rows.fetchall())]
