"""Rates and concurrency across a cluster. They are checked and taken in the transaction that starts a call."""

import time

from sqlalchemy import bindparam, delete, func, insert, select
from sqlalchemy.dialects import sqlite

from callwarden.budgets.throttle import check_room, owed_after
from callwarden.identity.caller import Caller
from callwarden.store.database import Connection, Row
from callwarden.store.tables import paces, places
from callwarden_policy.budgets import Stated
from callwarden_policy.errors import Denied

_OWED = select(paces).where(paces.c.bucket == bindparam("bucket"))
_NEW = sqlite.insert(paces).values({column.name: bindparam(column.name) for column in paces.c})
_OWE = _NEW.on_conflict_do_update(
    index_elements=["bucket"], set_={"owed": _NEW.excluded.owed, "since": _NEW.excluded.since}
)
_FORGET = delete(paces).where(paces.c.since < bindparam("before"))
_RUNNING = select(func.count()).where(places.c.owner == bindparam("owner"))
_TAKE = insert(places).values({column.name: bindparam(column.name) for column in places.c})
_LEAVE = delete(places).where(places.c.call_id == bindparam("id"), places.c.writer == bindparam("writer"))
_TAKEN = select(places.c.call_id, places.c.writer).distinct()
_IDLE_SECONDS = 31 * 86_400


class SharedPace:
    """One call's stated budgets. The defaults only guard a node against overload, so each node keeps its own."""

    def __init__(self, caller: Caller, tool: str, stated: Stated) -> None:
        owners = {
            "caller": f"caller/{caller.scope[:32]}",
            "tenant": f"tenant/{caller.tenant}",
            "tool": f"tool/{tool}/{caller.tenant}",
        }
        self._rates, self._places = (
            [
                (whose, owner, stated[whose, what])
                for whose, owner in owners.items()
                if (whose, what) in stated
            ]
            for what in ("calls_per_minute", "concurrent")
        )
        self._owed: dict[str, float] = {}
        self._now = 0.0

    @property
    def needs_place(self) -> bool:
        return bool(self._places)

    def refusal(self, connection: Connection) -> Denied | None:
        self._now = time.time()
        try:
            for whose, owner, most in self._places:
                check_room(whose, connection.execute(_RUNNING, owner=owner).fetchall()[0][0], most)
            for whose, owner, rate in self._rates:
                row = connection.one(_OWED, bucket=(bucket := f"{rate:g}/{owner}"))
                before, then = (row["owed"], row["since"]) if row else (0, self._now)
                self._now = max(self._now, then)  # Or a node whose clock is behind would refill the bucket.
                self._owed[bucket] = owed_after(whose, rate, before, self._now - then)
        except Denied as refusal:
            return refusal
        return None

    def charge(self, connection: Connection) -> None:
        """After `refusal` has found none."""
        for bucket, owed in self._owed.items():
            connection.execute(_OWE, bucket=bucket, owed=owed, since=self._now)

    def take_place(self, connection: Connection, call_id: str, writer: str) -> None:
        for _, owner, _ in self._places:
            connection.execute(_TAKE, call_id=call_id, owner=owner, writer=writer)


def leave(connection: Connection, call_id: str, writer: str) -> None:
    connection.execute(_LEAVE, id=call_id, writer=writer)


def taken(connection: Connection) -> list[Row]:
    return connection.execute(_TAKEN).fetchall() if connection.is_shared else []


def forget_idle(connection: Connection) -> None:
    connection.execute(_FORGET, before=time.time() - _IDLE_SECONDS)
