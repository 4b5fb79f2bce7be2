"""The questions that a call puts to policy, and what the answers oblige."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from callwarden.budgets.switches import disabled_tools
from callwarden.budgets.usage import NO_HISTORY, counted_run
from callwarden.data.reader import Touched
from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Call
from callwarden.providers.names import original, published
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.tool import Tool
from callwarden.store.database import Connection
from callwarden.store.tables import now
from callwarden_policy.errors import Denied, Fault, Invalid, did_you_mean, nearest
from callwarden_policy.opa.answers import Access, Decision, Obligations, Reason
from callwarden_policy.opa.client import PolicyError
from callwarden_policy.opa.engine import Policy
from callwarden_sandbox.limits import Limits, lowest

_NO_SOURCE = Access(
    hidden=(Reason(code="no_source", message="The caller may use no free-form SQL tool."),),
    obligations=Obligations(),
)
_DISABLED = Fault("disabled", "An operator has disabled this tool. Do without it, or tell the user.")
_UNAPPROVED = {"state": "none", "approvers": ()}
_NEAR_MISS = 0.75
_NAMES_LISTED = 50


class Authority:
    def __init__(self, policy: Policy, connection: Connection) -> None:
        self._policy, self._connection = policy, connection

    async def offered(self, caller: Caller, catalogue: Catalogue) -> list[Tool]:
        try:
            disabled = disabled_tools(self._connection, caller)
        except Denied:
            return []
        tools = [tool for tool in catalogue.tools.values() if tool.name not in disabled]
        return [tool for tool, _ in await self.usable(caller, catalogue, tools)]

    async def usable(
        self, caller: Caller, catalogue: Catalogue, tools: Sequence[Tool]
    ) -> list[tuple[Tool, Access]]:
        answers = zip(tools, await self._access(caller, catalogue, tools), strict=True)
        return [(tool, access) for tool, access in answers if not access.hidden]

    async def free_form(self, caller: Caller, catalogue: Catalogue) -> list[tuple[Tool, Access]]:
        return await self.usable(
            caller, catalogue, [tool for tool in catalogue.tools.values() if tool.is_free_form]
        )

    async def find(self, call: Call) -> None:
        """A tool that the caller may not use gets the same answer as one that does not exist."""
        disabled = disabled_tools(self._connection, call.caller)
        call.result.revision = self._policy.revision
        asked, known = call.request.tool, call.catalogue.tools
        if tool := known.get(
            original(asked, known) if call.request.published else asked
        ) or call.catalogue.unlisted.get(asked):
            [access] = await self._access(call.caller, call.catalogue, [tool])
            call.found = tool.seen_by(call.caller.tenant)
            call.hidden_because = [reason.fault() for reason in access.hidden]
            if not access.hidden:
                if tool.name in disabled:
                    raise Denied(_DISABLED)
                check_stage(call)
                _oblige(call, access.obligations)
                call.access = access.obligations
                return
        names = [_shown(call, tool.name) for tool in await self.offered(call.caller, call.catalogue)]
        close = nearest(call.request.tool, names, _NEAR_MISS)
        advice = did_you_mean(close) or " Use one that is listed."
        message = f"No tool named {call.request.tool!r} is available to you.{advice}"
        fault = Fault("unknown_tool", message, accepted=tuple(names[:_NAMES_LISTED]), nearest=close)
        raise Invalid(fault) if close else Denied(fault)

    def check_enabled(self, call: Call) -> None:
        if call.request.tool in disabled_tools(self._connection, call.caller):
            raise Denied(_DISABLED)

    async def decide(self, call: Call) -> Decision:
        call.policy_input = self._input(call, call.touched)
        call.decision = decision = await self._policy.decide(call.policy_input)
        call.result.revision = decision.revision
        _raise_denial(decision)
        _oblige(call, decision.obligations)
        return decision

    async def allow_reading(self, call: Call, touched: Touched) -> Obligations:
        """Judges a query that a call makes on its way, as if the call had declared it."""
        decision = await self._policy.decide(self._input(call, touched))
        _raise_denial(decision)
        if (decision.effect != "allow" or call.held) and await self._adds_a_need_for_approval(call, touched):
            raise Denied(
                Fault("policy_denied", "This query needs approval, which a running tool cannot ask for.")
            )
        _check_sources(call, decision.obligations)
        if touched not in call.read:
            call.read.append(touched)
        return decision.obligations

    async def _adds_a_need_for_approval(self, call: Call, touched: Touched) -> bool:
        """A call cannot stop midway for approval, and an approver who saw the call did not see this query."""
        alone, reading = [
            await self._policy.decide(self._input(call, each) | {"approval": _UNAPPROVED})
            for each in (call.touched, touched)
        ]
        return (
            not set(reading.reasons) <= set(alone.reasons)
            or reading.approval.approvers > alone.approval.approvers
            or reading.approval.mfa > alone.approval.mfa
        )

    async def _access(self, caller: Caller, catalogue: Catalogue, tools: Sequence[Tool]) -> list[Access]:
        keyed = [tool.seen_by(caller.tenant).keyed for tool in tools]
        answers = await self._policy.access((caller.key, caller.facts), keyed)
        for index, tool in enumerate(tools):
            if tool.steps and not answers[index].hidden:  # A published plan is hidden with any of its tools.
                of_steps = await self._access(caller, catalogue, tool.steps)
                answers[index] = next((each for each in of_steps if each.hidden), answers[index])
        if any(tool.describes_sources for tool in tools) and not await self.free_form(caller, catalogue):
            return [
                _NO_SOURCE if tool.describes_sources else each
                for tool, each in zip(tools, answers, strict=True)
            ]
        return answers

    def _input(self, call: Call, touched: Touched) -> dict[str, Any]:
        approvers = [
            {"tenant": vote.approver.tenant, "subject": vote.approver.subject, "mfa": vote.mfa}
            for vote in call.votes
        ]
        given = {
            "caller": call.caller.facts,
            "tool": call.tool.facts,
            "arguments": call.arguments,
            "query": vars(touched),
            "approval": {"state": "approved" if call.held else "none", "approvers": approvers},
            "run": {"id": counted_run(call.request.run_id)},
            "time": now(),
        }
        return given | {"usage": call.history or NO_HISTORY} if self._policy.reads_usage else given


def check_stage(call: Call) -> None:
    if (only := call.request.only) is not None and call.tool.name not in only:
        advice = "Use one of those accepted." if only else "Answer without a tool."
        message = f"{_shown(call, call.tool.name)} may not be called at this step. {advice}"
        accepted = tuple(_shown(call, name) for name in sorted(only)[:_NAMES_LISTED])
        raise Denied(Fault("tool_not_allowed", message, accepted=accepted))


def _shown(call: Call, name: str) -> str:
    return published(name) if call.request.published else name


def _raise_denial(decision: Decision) -> None:
    if decision.effect == "deny":
        faults = [reason.fault() for reason in decision.reasons]
        raise Denied(*faults or [Fault("policy_denied", "Policy denies this call.")])


def _oblige(call: Call, obligations: Obligations) -> None:
    _check_sources(call, obligations)
    call.obligations, call.limits = obligations, call.tool.limits
    if obligations.limits:
        try:
            stated = [Limits.model_validate(each) for each in obligations.limits]
        except ValidationError as error:
            faults = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
            raise PolicyError(f"the rule `limits` gave a limit that cannot be enforced ({faults})") from None
        call.limits = lowest([call.tool.declaration.limits, *stated], call.catalogue.settings.ceiling)


def _check_sources(call: Call, obligations: Obligations) -> None:
    for rule in obligations.data_rules:
        if rule.source not in call.catalogue.settings.sources:
            raise PolicyError(f"a row filter or mask names the source {rule.source!r}, which does not exist")
