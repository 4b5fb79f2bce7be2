"""Turns a tool, key, subject or tenant off and on. The table is read for every call, so it holds at once."""

from sqlalchemy import delete, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.identity.caller import Caller
from callwarden.store.database import Connection, Row
from callwarden.store.tables import now, switches
from callwarden_policy.errors import Denied, Fault

_ALL = select(switches).order_by(switches.c.since)


def turn(journal: Journal, kind: str, name: str, tenant: str, *, off: bool) -> bool:
    """False if it was so already."""
    switch = {"kind": kind, "name": name, "tenant": tenant}
    statement = (
        insert(switches).values(**switch, since=now()).on_conflict_do_nothing()
        if off
        else delete(switches).where(*(switches.c[column] == value for column, value in switch.items()))
    )
    with journal.transaction():
        if changed := journal.execute(statement).rowcount == 1:
            journal.append(
                Record(
                    name if kind == "tenant" else tenant,
                    "disabled" if off else "enabled",
                    {},
                    {"switch": switch},
                )
            )
    return changed


def all_off(connection: Connection) -> list[Row]:
    return connection.execute(_ALL).fetchall()


def disabled_tools(connection: Connection, caller: Caller) -> set[str]:
    """Raises Denied if the caller is disabled."""
    off = {(row["kind"], row["name"]) for row in all_off(connection) if row["tenant"] in ("", caller.tenant)}
    if off & {
        ("tenant", caller.tenant),
        ("key", caller.key_id),
        ("subject", caller.subject),
        ("subject", caller.end_user),
    }:
        raise Denied(Fault("disabled", "An operator has disabled this caller. Stop, and tell the user."))
    return {name for kind, name in off if kind == "tool"}
