"""Reads records back."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import select

from callwarden.audit.record import details_of
from callwarden.store.database import Connection
from callwarden.store.tables import audit


def search(
    connection: Connection, filters: Mapping[str, str | None], limit: int | None
) -> list[dict[str, Any]]:
    """The newest `limit` records whose columns equal the filters, oldest first, with their details."""
    conditions = [audit.c[name] == value for name, value in filters.items() if value is not None]
    rows = connection.execute(select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(limit))
    return [
        from_json(row["envelope"])
        | {
            "hash": row["hash"],
            "details": {detail.name: detail.value for detail in details_of(row["details"])},
        }
        for row in reversed(rows.fetchall())
    ]
