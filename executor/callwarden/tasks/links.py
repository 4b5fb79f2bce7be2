"""Tells a channel that a task has ended, with links to what it made. The links open only to its owner."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from callwarden.audit.committer import Committer
from callwarden.audit.record import Record
from callwarden.identity.caller import Caller
from callwarden.notices.notice import Notice
from callwarden.notices.outbox import Outbox
from callwarden.outside.egress import bounds_of
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.registry.tool import NotifyAction
from callwarden.store.store import Store
from callwarden.tasks.job import Job
from callwarden.tasks.reading import Reading, View
from callwarden_policy.errors import CallError, Denied, Fault, Invalid

DOWNLOADS = "/downloads"
_LISTED = 20
_NO_ADDRESS = Fault(
    "no_public_url",
    "A notice needs public_url in callwarden.yaml for its links. Submit without notify, and tell the operator.",
    "notify",
)
_NEEDS_APPROVAL = Fault(
    "notice_needs_approval",
    "Policy holds your notifications for approval. Submit without notify, then call send_notification.",
    "notify",
)
_NO_CHANNEL = Fault("unknown_channel", "You have no channel to send to. Submit without notify.", "notify")


@dataclass
class Links:
    store: Store
    committer: Committer
    pipeline: Pipeline
    reading: Reading
    outbox: Outbox

    async def check(self, caller: Caller, channel: str, title: str, run_id: str) -> None:
        await self._allowed(caller, channel, f"{title} has ended", "Links to its result.", run_id)

    async def send(self, job: Job, channel: str) -> bool:
        """Policy is asked again, about the very text and the caller as they are now."""
        facts = {"task_id": job.id, "run_id": job.run_id}
        try:
            caller = job.caller
            view = await self.reading.view(caller, job.id)
            notice = self._notice(view)
            call = await self._allowed(caller, channel, notice.subject, notice.text, job.run_id)
            await self.pipeline.gate.charge(call)
        except CallError as error:
            if error.retryable:
                raise
            refusal = facts | {"channel": channel, "status": "denied", "code": error.code}
            await self.committer.record(Record(job.tenant, "notice", refusal, {}))
            return False
        return await self.outbox.send(
            channel, notice, facts, lambda: self._serves(channel, caller), bounds_of(call)
        )

    async def _allowed(self, caller: Caller, channel: str, subject: str, text: str, run_id: str) -> Call:
        arguments = to_json({"channel": channel, "subject": subject, "text": text}).decode()
        request = Request("send_notification", arguments, run_id=run_id, dry_run=True)
        call = Call(caller, request, self.pipeline.reloader.catalogue)
        if not call.catalogue.settings.public_url:
            raise Invalid(_NO_ADDRESS)
        result = await self.pipeline.run(call)
        if call.found is None or not isinstance(call.tool.action, NotifyAction):
            raise Invalid(_NO_CHANNEL)
        if result.status == "pending_approval":
            raise Denied(_NEEDS_APPROVAL)
        if result.status != "ok" or not call.decision:
            kind = Invalid if result.status == "invalid" else Denied
            raise kind(*result.faults or [_NO_CHANNEL], retryable=result.retryable)
        return call

    def _serves(self, name: str, caller: Caller) -> bool:
        channel = self.pipeline.reloader.catalogue.settings.channels.get(name)
        return channel is not None and channel.serves(caller.tenant, "agents")

    def _notice(self, view: View) -> Notice:
        """Others read the channel too, so it has nothing that the tool wrote: not even a file's name."""
        assert view.result
        task, status, site = view.row, view.event.status, self.pipeline.reloader.catalogue.settings.public_url
        files: list[dict[str, Any]] = [
            {"url": f"{site}{DOWNLOADS}/{each['id']}", "size": each["size"], "expires_at": each["expires_at"]}
            for each in view.result.artifacts
        ]
        output = f"{site}{DOWNLOADS}/{task['id']}" if view.result.status == "ok" else None
        lines = [f"Task {task['id']} ended as {status}."]
        lines += [f"File: {each['url']} (until {each['expires_at'][:16]} UTC)" for each in files[:_LISTED]]
        if output:
            lines += [f"Output: {output}", "Links open only to whoever submitted the task, after signing in."]
        subject = f"{task['title']} is ready" if status == "ok" else f"{task['title']} ended as {status}"
        data = {
            "task_id": task["id"],
            "tool": task["title"],
            "status": status,
            "files": files,
            "output": output,
        }
        return Notice(task["id"], "task.ended", task["tenant"], subject, "\n".join(lines), data)
