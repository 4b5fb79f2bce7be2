"""Runs create_alert, list_alerts and delete_alert."""

import json
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import to_json

from callwarden.alerts import checking, firing, rows, schedule
from callwarden.alerts.action import AlertAction
from callwarden.alerts.clock import Clock
from callwarden.alerts.rows import Stored
from callwarden.alerts.rule import Json
from callwarden.audit.journal import Journal
from callwarden.core import Core
from callwarden.pipeline.call import Call
from callwarden.store.database import Connection, Row
from callwarden.store.tables import now
from callwarden_policy.errors import CallError, Denied, Fault, Invalid

_NO_SUCH_ALERT = Fault("unknown_alert", "You have no such alert. list_alerts gives the ids.", "id")


class Alerts:
    def __init__(self, core: Core) -> None:
        self._core, self._store = core, core.store
        self.clock = Clock(core)
        core.pipeline.runner.alerts = self
        core.tasks.kinds[firing.KIND] = lambda job: firing.Firing(core, job).run()

    async def prepare(self, call: Call, action: AlertAction) -> None:
        """Policy and approver see the rule in exact names, with its zone and channel."""
        if action.do == "create":
            call.arguments = await checking.exact_rule(call, self._core.pipeline)
            if not self._same(self._store.reading, call) and (full := _no_room(self._store.reading, call)):
                raise full
        if action.do == "delete" and not _named(self._store.reading, call):
            raise Invalid(_NO_SUCH_ALERT)

    async def run(self, call: Call, action: AlertAction) -> bytes:
        if action.do == "list":
            found = self._store.reading.execute(rows.OF_TENANT, tenant=call.caller.tenant).fetchall()
            return to_json({"alerts": [self._shown(call, row) for row in found if _manages(call, row)]})
        write: Callable[[Journal, Call], Json | CallError] = (
            self._create if action.do == "create" else _delete
        )
        call.started = True
        done = await self._core.committer.commit(lambda journal: write(journal, call))
        if isinstance(done, CallError):
            call.started = False
            raise done
        self.clock.nudge()
        self._core.tasks.foreman.nudge()
        return to_json(done)

    def _create(self, journal: Journal, call: Call) -> Json | CallError:
        """The same rule again renews the caller's alert, which then runs on the credential of this call."""
        connection, caller, rule = journal.connection, call.caller, call.arguments
        stored = Stored(replace(caller, has_mfa=False), rule, datetime.now(UTC))
        next_at = rows.written(schedule.after(rule["schedule"], rule["time_zone"], stored.since))
        same = self._same(connection, call)
        alert_id = same["id"] if same else f"a{call.id}"
        values: dict[str, Any] = {"definition": stored.sealed(journal.sealer, alert_id)}
        if not (same and same["next_at"]):
            values |= {"status": "waiting", "code": None, "next_at": next_at, "task_id": None}
        if same:
            rows.change(connection, alert_id, **values)
        elif full := _no_room(connection, call):
            return full
        else:
            values |= {"id": alert_id, "is_told": 0, "checked_at": None, "notified_at": None}
            journal.execute(rows.CREATE, **values, **self._marks(call), created_at=now())
        journal.append(
            rows.about(caller.tenant, alert_id, "renewed" if same else "created", caller, call_id=call.id)
        )
        row = rows.by_id(connection, alert_id)
        assert row
        return self._shown(call, row) | {"created": not same}

    def _marks(self, call: Call) -> dict[str, str]:
        caller, text = call.caller, json.dumps(call.arguments, sort_keys=True).encode()
        fingerprint = self._store.sealer.digest("alert", caller.tenant, text)
        return {"tenant": caller.tenant, "scope": caller.scope, "fingerprint": fingerprint}

    def _same(self, connection: Connection, call: Call) -> Row | None:
        return connection.one(rows.SAME, **self._marks(call))

    def _shown(self, call: Call, row: Row) -> Json:
        """No figure is kept here: the last check's task has it, and gives it out under present rights."""
        stored = Stored.of(self._store.sealer, row)
        owner, rule = stored.caller, stored.rule
        times = {
            name: row[name] and datetime.fromisoformat(row[name])
            for name in ("next_at", "checked_at", "notified_at")
        }
        if not owner.key_id:
            times["ends_at"] = stored.since + timedelta(days=call.catalogue.settings.alerts.token_days)
        zone = ZoneInfo(rule["time_zone"])
        shown = {
            "id": row["id"],
            "name": rule["name"],
            "status": row["status"],
            "code": row["code"],
            "owner": owner.subject,
            "end_user": owner.end_user,
            **{name: at and at.astimezone(zone).isoformat(timespec="seconds") for name, at in times.items()},
        }
        if row["scope"] == call.caller.scope:
            shown |= {"rule": rule, "task_id": row["task_id"]}
        else:  # Whether it holds tells of data that this caller may not see.
            shown |= {"notified_at": None} | (
                {"status": "active"} if row["status"] in ("ok", "breached") else {}
            )
        return {name: value for name, value in shown.items() if value is not None}


def _manages(call: Call, row: Row) -> bool:
    """An admin can clear away the alerts of those who have left, unless acting for an end user."""
    caller = call.caller
    is_admin = "admin" in caller.roles and not (caller.may_delegate and caller.end_user)
    return bool(row["tenant"] == caller.tenant and (is_admin or row["scope"] == caller.scope))


def _named(connection: Connection, call: Call) -> Row | None:
    alert_id = call.arguments["id"]
    row = rows.by_id(connection, alert_id) if alert_id.isalnum() else None
    return row if row and _manages(call, row) else None


def _no_room(connection: Connection, call: Call) -> Denied | None:
    limits = call.catalogue.settings.alerts
    [counts] = connection.execute(rows.COUNT, tenant=call.caller.tenant, scope=call.caller.scope).fetchall()
    for whose, most in (("caller", limits.per_caller), ("tenant", limits.per_tenant)):
        if counts[whose] >= most:
            return Denied(Fault("too_many_alerts", f"The {whose} may have {most} alerts. Delete one first."))
    return None


def _delete(journal: Journal, call: Call) -> Json | CallError:
    row = _named(journal.connection, call)
    if row is None:
        return Invalid(_NO_SUCH_ALERT)
    rows.remove(journal, row)
    journal.append(rows.about(row["tenant"], row["id"], "deleted", call.caller, call_id=call.id))
    return {"id": row["id"], "deleted": True}
