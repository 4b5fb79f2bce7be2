"""The last stage before a tool starts: the decision, approval and budgets, ending in one commit."""

import asyncio
import weakref

from callwarden.approvals.state import Approval, Vote
from callwarden.budgets.allowance import Allowance
from callwarden.budgets.throttle import Owners, Throttle
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call
from callwarden.pipeline.ledger import Ledger, Overtaken, account_of
from callwarden.pipeline.result import Result
from callwarden_policy.errors import Fault
from callwarden_policy.opa.answers import Decision
from callwarden_policy.opa.engine import Policy

_HELD = Fault(
    "approval_required", "The call is held until a person approves it. Do not repeat it; tell the user."
)


class Gate:
    def __init__(self, policy: Policy, authority: Authority, ledger: Ledger) -> None:
        self._policy, self._authority, self._ledger = policy, authority, ledger
        self.throttle = Throttle()
        self._inside: dict[str, Owners] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def enter(self, call: Call) -> Overtaken | None:
        """Raises a refusal. Otherwise the call has started or is held, unless it was overtaken or a dry run."""
        if not self._policy.reads_usage:
            return await self._decide_and_commit(call)
        # Rules that read usage must see every call that started earlier, so a tenant's calls take turns.
        async with self._turns.setdefault(call.caller.tenant, asyncio.Lock()):
            while True:
                call.history = self._ledger.history(call)
                if (overtaken := await self._decide_and_commit(call)) is not Overtaken.BY_NEW_USAGE:
                    return overtaken

    async def charge(self, call: Call) -> None:
        """Counts an allowed dry run as made, where the service does the tool's work itself. Raises Denied."""
        assert call.decision
        allowance = _allowance(call, call.decision)
        self.throttle.enter(_owners(call), self._ledger.own_pace(allowance))
        self.throttle.leave(_owners(call))
        await self._ledger.charge(call, allowance)

    def leave(self, call: Call) -> None:
        self._ledger.placed.discard(call.id)
        if owners := self._inside.pop(call.id, None):
            self.throttle.leave(owners)

    async def _decide_and_commit(self, call: Call) -> Overtaken | None:
        call.watch.enter("policy")
        call.result = Result(
            call.id, repairs=call.repairs, stdout=call.result.stdout, stderr=call.result.stderr
        )
        decision = await self._authority.decide(call)
        allowance = _allowance(call, decision)
        held = decision.effect == "require_approval"
        approval = await self._approval_for(call, decision) if held and not call.request.dry_run else None
        if held:
            call.result.end("pending_approval", _HELD, *(reason.fault() for reason in decision.reasons))
        if held or call.request.dry_run:
            call.result.arguments = call.tool.parameters.unbound(call.arguments)
        if call.request.dry_run:
            if refusal := self._ledger.refusal(call, allowance):
                raise refusal
            call.result.status = "pending_approval" if held else "ok"
            return None

        call.watch.enter("commit_start")
        if call.id not in self._inside:
            owners = _owners(call)
            self.throttle.enter(owners, self._ledger.own_pace(allowance))
            self._inside[call.id] = owners
        overtaken = await self._ledger.start(call, allowance, approval)
        if overtaken is Overtaken.BY_AN_IDENTICAL_CALL:
            self.leave(call)
        return overtaken

    async def _approval_for(self, call: Call, decision: Decision) -> Approval:
        assert call.policy_input
        # An approved call that policy holds again keeps the votes that still count, but always needs one more.
        votes: list[Vote] = [vote for vote in call.votes if vote.mfa or not decision.approval.mfa]
        return Approval(
            needed=max(decision.approval.approvers, len(votes) + 1),
            needs_mfa=decision.approval.mfa,
            risk=decision.risk,
            reasons=[reason.fault() for reason in decision.reasons],
            rules=await self._policy.places("require_approval", call.policy_input),
            policy_input=call.policy_input,
            has_secrets=call.tool.parameters.has_secrets,
            votes=votes,
        )


def _allowance(call: Call, decision: Decision) -> Allowance:
    labels = call.tool.declaration.labels
    return Allowance(account_of(call), call.catalogue.settings, decision.obligations, labels)


def _owners(call: Call) -> Owners:
    tenant = call.caller.tenant
    return {"caller": call.caller.scope, "tenant": (tenant,), "tool": (tenant, call.tool.name)}
