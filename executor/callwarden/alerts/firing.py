"""The task that checks an alert once, or sends its report."""

import logging
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from callwarden.alerts import rows
from callwarden.alerts.rule import Json, Rule, days_of
from callwarden.audit.journal import Journal
from callwarden.core import Core
from callwarden.notices.notice import Notice
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.result import UNKNOWN, Result
from callwarden.store.tables import now
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden.tasks.links import DOWNLOADS
from callwarden.tasks.workflow import PASSING
from callwarden_policy.errors import CallError, Denied, Failed, Fault, Invalid

log = logging.getLogger(__name__)

KIND = "alert"
_FINAL = ("credential_revoked", "token_too_old")
_TOO_OLD = Fault(
    "token_too_old", "The token that made the alert is older than alerts.token_days. Create it again."
)
_NO_RIGHT = Fault("not_permitted", "The alert's creator may not use create_alert at present.")
_NO_ADDRESS = Fault("no_public_url", "A report's link needs public_url in callwarden.yaml.")
_CUT = Fault("row_limit", "The report has more rows than a call may read. Use fewer dimensions.")
_TROUBLE = {
    "failing": "could not run ({code}). It is tried again at each scheduled time.",
    "denied": "is paused, since its creator is refused ({code}). It goes on when their rights allow.",
    "stopped": "has stopped, since its creator's credential no longer counts ({code}). Create it again.",
}


class Firing:
    def __init__(self, core: Core, job: Job) -> None:
        self._core, self._job = core, job
        self._id, self._rule = job.payload["id"], Rule(job.payload["rule"])
        self._since = datetime.fromisoformat(job.payload["since"])
        self._changes: dict[str, Any] = {}
        self._is_sending = False

    async def run(self) -> Result:
        try:
            await self._check_standing()
            table = await self._read()
            status = await (self._report(table) if "report" in self._rule.given else self._judge(table))
        except PASSING:
            raise
        except CallError as error:
            return await self._trouble(error)
        await self._job.write(lambda journal: self._note(journal, status))
        figures = {} if "report" in self._rule.given else {"result": table}
        return Result("", "ok", to_json({"alert_id": self._id, "status": status, **figures}))

    async def _check_standing(self) -> None:
        caller, pipeline = self._job.caller, self._core.pipeline
        age = datetime.now(UTC) - self._since
        if not caller.key_id and age > timedelta(days=self._core.settings.alerts.token_days):
            raise Denied(_TOO_OLD)
        try:
            await pipeline.authority.find(Call(caller, Request("create_alert"), pipeline.reloader.catalogue))
        except (Denied, Invalid):
            raise Denied(_NO_RIGHT) from None

    async def _read(self) -> Json:
        try:
            return await self._output(await self._call(*self._rule.reading()))
        except Denied as error:
            if error.code != "rights_changed":
                raise
        return await self._output(await self._call(*self._rule.reading(), "under new rights"))

    async def _judge(self, table: Json) -> str:
        is_breached = self._rule.is_breached(table)
        if is_breached and not self._job.payload["is_told"]:
            await self._tell("Alert", self._rule.finding(table))
        self._changes["is_told"] = int(is_breached)
        return "breached" if is_breached else "ok"

    async def _report(self, table: Json) -> str:
        given, site = self._rule.given, self._core.settings.public_url
        if table["truncated"] or not site:
            raise Failed(_CUT if site else _NO_ADDRESS)
        asked = {"title": given["name"], "results": [table["call_id"]], "format": given["report"]}
        [file] = (await self._output(await self._call("export_report", asked)))["files"]
        await self._tell(
            "Report",
            f"For {days_of(table['period'])}: {site}{DOWNLOADS}/{file['id']}\n"
            f"The link opens to whoever subscribed, after signing in, until {file['expires_at'][:16]} UTC.",
        )
        return "ok"

    async def _tell(self, heading: str, text: str) -> None:
        """A message that may have arrived counts as sent. One that cannot have is sent by the next check."""
        self._is_sending = True
        outcome = await self._call(
            "send_notification", self._rule.message(heading, f"{text}\nAlert {self._id}")
        )
        if outcome.status == "unknown":
            self._changes["code"] = UNKNOWN.code
        elif outcome.status != "ok":
            await self._output(outcome)
        self._changes["notified_at"] = now()

    async def _call(self, tool: str, arguments: Json, step: str = "") -> Outcome:
        return await self._job.call(Request(tool, to_json(arguments).decode()), step or tool)

    async def _output(self, outcome: Outcome) -> Json:
        """Raises the call's faults unless it ended well."""
        result = await self._job.result(outcome)
        if result.status != "ok":
            raise (Denied if result.status == "denied" else Failed)(*result.faults)
        output: Json = from_json(result.output)
        return output

    async def _trouble(self, error: CallError) -> Result:
        """It leaves `is_told` alone, since a check that failed is no recovery."""
        job = self._job
        if job.is_cancelled:
            return Result("").end("cancelled", *error.faults)
        status = "stopped" if error.code in _FINAL else "denied" if isinstance(error, Denied) else "failing"
        self._changes |= {"code": error.code} | ({"next_at": None} if status == "stopped" else {})
        is_new = status != job.payload["status"]
        is_current = await job.write(lambda journal: self._note(journal, status))
        if is_new and is_current:
            log.warning("The alert %s is %s: %s", self._id, status, error.code)
            text = f"The alert {self._id} {_TROUBLE[status].format(code=error.code)}"
            if status == "failing" and not self._is_sending:
                await self._call("send_notification", self._rule.message("Alert failing", text), "trouble")
            elif status == "stopped" or not self._is_sending:
                await self._core.tasks.engine.step("trouble", lambda: self._announce(status, text))
        return Result("").end_with(error)

    async def _announce(self, status: str, text: str) -> bool:
        """In the service's own name, since the creator can no longer speak; so with none of their words."""
        job, name = self._job, self._rule.given["channel"]

        def is_wanted() -> bool:
            return not job.is_cancelled and self._core.settings.channels[name].serves(job.tenant, "agents")

        subject = f"An alert {'has stopped' if status == 'stopped' else 'is paused'}"
        notice = Notice(job.id, f"alert.{status}", job.tenant, subject, text, {"alert_id": self._id})
        return await self._core.outbox.send(
            name, notice, {"alert_id": self._id, "task_id": job.id}, is_wanted
        )

    def _note(self, journal: Journal, status: str) -> bool:
        job, row = self._job, rows.by_id(journal.connection, self._id)
        if row is None or row["task_id"] != job.id:
            return False
        if status == "stopped" and rows.Stored.of(journal.sealer, row).since != self._since:
            return False  # It was renewed with another credential meanwhile.
        changes = {"status": status, "code": None, "checked_at": now()} | self._changes
        rows.change(journal.connection, self._id, **changes)
        if status != row["status"]:
            facts = {"code": changes["code"], "task_id": job.id, "run_id": job.run_id}
            journal.append(rows.about(job.tenant, self._id, status, job.submitter, **facts))
        return True
