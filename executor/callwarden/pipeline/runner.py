"""Takes a call into the jail: to prepare it, and to run it."""

import functools
import hashlib
from typing import TYPE_CHECKING

from pydantic_core import to_json

from callwarden.alerts.action import AlertAction
from callwarden.bi.action import AnalyticsAction
from callwarden.bi.analyst import Analyst
from callwarden.data.reader import Table
from callwarden.notices import tool as notifications
from callwarden.notices.notifier import Notifier
from callwarden.outside import hindsight
from callwarden.outside.egress import Egress
from callwarden.pipeline.call import Call
from callwarden.pipeline.host import Host
from callwarden.pipeline.queries import Queries
from callwarden.plans.format import PlanAction
from callwarden.registry.tool import HttpAction, NotifyAction, SqlAction, Step
from callwarden.upstream.endpoint import McpAction
from callwarden.upstream.upstreams import Upstreams
from callwarden.validation.parsing import parse_arguments
from callwarden_policy.errors import CallError, Failed, Fault, Invalid
from callwarden_sandbox.egress import proxy
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import MB

if TYPE_CHECKING:
    from callwarden.alerts.alerts import Alerts


class Runner:
    alerts: "Alerts"

    def __init__(
        self, sandbox: Sandbox, queries: Queries, egress: Egress, notifier: Notifier, upstreams: Upstreams
    ) -> None:
        self._notifier, self.upstreams = notifier, upstreams
        self._sandbox, self._queries, self._egress = sandbox, queries, egress
        self.analyst = Analyst(sandbox, queries, lambda call: Host(call, queries, egress))

    async def apply_rules(self, call: Call, step: Step) -> None:
        """Validators may rewrite the arguments here. What they give must pass the schema as well."""
        answer, parameters = await self._step(call, step), call.tool.parameters
        try:
            rewritten = parse_arguments(answer.decode(errors="replace"))
            call.arguments = parameters.validate(parameters.unbound(rewritten), call.caller)
        except Invalid as error:
            message = (
                f"The tool's validators made arguments that its schema refuses. Tell its author. {error}"
            )
            raise Failed(Fault("tool_crashed", message)) from None

    async def resolve(self, call: Call) -> None:
        """Finds what the call reads, or where it sends, for policy to judge."""
        if isinstance(call.tool.action, NotifyAction):
            notifications.prepare(call)
        if isinstance(call.tool.action, McpAction):
            self.upstreams.check_not_held(call, call.tool.action)
        if isinstance(call.tool.action, AnalyticsAction):
            await self.analyst.prepare(call, call.tool.action)
        if isinstance(call.tool.action, AlertAction):
            await self.alerts.prepare(call, call.tool.action)
        if isinstance(call.tool.action, SqlAction):
            await self._queries.prepare(call, call.tool.action)

    async def run(self, call: Call) -> bytes | Table:
        match action := call.tool.action:
            case Step():
                return await self._step(call, action)
            case SqlAction():
                return await self._queries.run(call, action)
            case HttpAction():
                return await self._http(call, action)
            case McpAction():
                return await self.upstreams.run(call, action, Host(call, self._queries, self._egress))
            case AnalyticsAction():
                return await self.analyst.run(call, action)
            case NotifyAction():
                return await notifications.run(call, self._notifier)
            case AlertAction():
                return await self.alerts.run(call, action)
            case PlanAction():
                raise AssertionError("A plan is delegated to a task.")

    async def _step(self, call: Call, step: Step) -> bytes:
        await self._queries.wait_for_sources(call)
        about = {
            "call_id": call.id,
            "idempotency_key": call.request.idempotency_key or None,
            **call.caller.facts,
        }
        request = {**step.request, "call": about, "max_bytes": call.limits.output_mb * MB}
        host = Host(call, self._queries, self._egress)
        job = Job(request, to_json(call.arguments), call.limits, host.answer, call.usage)
        if step.code.proxy:
            job.serve = functools.partial(proxy.serve, host.passage(), self._sandbox.certificates)
        try:
            return await self._sandbox.run(step.code.image(call.caller.tenant), job)
        except CallError as error:
            if host.denial and host.denial.code == error.code and not call.committed:
                raise host.denial from None  # Policy refused the call, before a business rule could judge it.
            raise hindsight.explained(
                error, host.opened, job.stderr, has_side_effects=call.has_side_effects
            ) from None
        finally:
            call.started |= job.started and call.committed
            call.result.stdout += job.stdout
            call.result.stderr += job.stderr + (hindsight.notes(host.opened) if host.opened else "")

    async def _http(self, call: Call, action: HttpAction) -> bytes:
        """Only its requests can have an effect, so the call counts as started once a server may have taken one."""
        host, headers = Host(call, self._queries, self._egress), {}
        if call.has_side_effects and (header := action.spec["idempotency_header"]):
            # Callers choose their keys, and may share one account at the server, where equal keys would meet.
            key = to_json([call.caller.scope, call.request.idempotency_key or call.id])
            headers[header.lower()] = hashlib.sha256(key).hexdigest()[:32]
        passage = host.passage()
        job = Job(
            {"http": action.spec, "headers": headers},
            to_json(call.arguments),
            call.limits,
            host.answer,
            call.usage,
        )
        try:
            return await self._sandbox.run(
                action.image(call.caller.tenant), job, (call.caller.scope, call.tool.version)
            )
        except CallError as error:
            cause = passage.obstacles[-1] if passage.obstacles else error
            raise hindsight.explained(cause, passage, "", has_side_effects=call.has_side_effects) from None
        finally:
            call.started |= passage.taken > 0
