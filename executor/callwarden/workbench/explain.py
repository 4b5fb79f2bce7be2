"""Which rules decide one call, past or imagined."""

import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callwarden.alerts.action import AlertAction
from callwarden.bi.action import AnalyticsAction
from callwarden.budgets.usage import NO_HISTORY
from callwarden.data.reader import Touched
from callwarden.identity.caller import Caller
from callwarden.registry.tool import NotifyAction, SqlAction, Tool
from callwarden.search.pair import FIND
from callwarden.store.database import reading
from callwarden.store.tables import now
from callwarden.workbench import history
from callwarden.workbench.cases import ERROR, Case, Gap, Verdict
from callwarden.workbench.comparison import kept_draft
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.draft import Draft
from callwarden_policy.opa.trial import Answer, Fired, Trial

SECONDS = 20
_DECIDING = {"deny": ("hide", "deny"), "require_approval": ("require_approval",)}
_WHY_UNKNOWN = {
    "redacted": "The rules may read {}, of which the audit has only a digest.",
    "erased": "The rules may read {}, which has been erased.",
    "not_recorded": "The rules may read {}, which is not known for this call.",
    "unresolved": "The rules may read {}, which only the service works out for this tool. "
    "Make a dry run, with `callwarden call --check`, and explain its id.",
    "hidden": "The tool was hidden from the caller, so the audit has no {} to evaluate.",
}


@dataclass
class Explanation:
    call_id: str
    tenant: str
    tool: str
    time: str
    revision: str
    """Of the policy that was asked: the call's own, or the draft."""
    input: dict[str, Any]
    recorded: dict[str, Any] | None
    """The effect and terms that the audit has."""
    decision: dict[str, Any] | None = None
    """The effect and terms now; None where `note` says why there are none."""
    same_as_recorded: bool | None = None
    rules: list[dict[str, Any]] = field(default_factory=list)
    """Each that fired: `hook`, `place`, `value`, and whether it `decides` the effect."""
    note: str = ""


def explain_call(
    opa: Path, state: Path, call_id: str, *, tenant: str | None, draft: Draft | None = None
) -> list[Explanation]:
    """One for each time that the call was decided: a held call is decided again once it is approved."""
    with reading(state) as connection:
        records = history.of_call(connection, call_id, tenant)
    if not records:
        raise SetupError(f"The audit has no call {call_id[:80]!r}.")
    explanations = []
    for record in records:
        if record.facts["kind"] in ("decision", "check") and (case := record.case(tenant is not None)):
            try:
                policy = draft or kept_draft(opa, state, case.revision)
            except SetupError as error:
                explanation = _unexplained(case, case.revision, f"It cannot be reproduced: {error}.")
            else:
                explanation = explain(opa, policy, case)
                if case.kind == "hidden" and not draft:
                    explanation.rules = _hiding(policy, record.get("hidden_because") or ())
            explanations.append(explanation)
    if not explanations:
        facts = records[0].facts
        ending = facts.get("code", "a search for tools" if facts.get("tool") == FIND else facts["kind"])
        ending = f"it repeats {facts['repeats']}" if "repeats" in facts else ending
        raise SetupError(f"Policy did not decide call {call_id} ({ending}).")
    return explanations


def imagined(
    tool: Tool,
    caller: Caller,
    arguments: str,
    *,
    query: Touched | None = None,
    time: str | None = None,
    approvers: Sequence[str] = (),
    mfa: bool = False,
    usage: Mapping[str, Any] | None = None,
) -> Case:
    """Validates the arguments as a real call would, and raises the same CallError. Runs no tool code."""
    tool = tool.seen_by(caller.tenant)
    votes = [{"tenant": caller.tenant, "subject": subject, "mfa": mfa} for subject in approvers]
    given: dict[str, Any] = {
        "caller": caller.facts,
        "tool": tool.facts,
        "arguments": tool.parameters.validate(tool.parameters.read(arguments)[1], caller),
        "query": vars(query or Touched()),
        "approval": {"state": "approved" if votes else "none", "approvers": votes},
        "run": {"id": ""},
        "time": time or now(),
        "usage": usage or NO_HISTORY,
    }
    gaps = [Gap("unresolved", ("input", *path)) for path in _unresolved(tool, query)]
    return Case("", caller.tenant, tool.name, given["time"], "", given, None, gaps)


def _unresolved(tool: Tool, query: Touched | None) -> list[tuple[str, ...]]:
    """What the service would settle between validating the call and asking policy."""
    arguments: list[tuple[str, ...]] = [
        ("arguments", name) for name in tool.declaration.parameters.get("properties", ())
    ]
    match tool.action:
        case SqlAction(do="query") if query is None:
            return [("query",)]
        case AnalyticsAction(spec=spec):
            return [("query",), *arguments] if spec.prepares else [("query",)]
        case NotifyAction():
            return [("arguments", "channel"), ("arguments", "to")]
        case AlertAction(do="create"):
            return arguments
    return []


def explain(opa: Path, policy: Draft, case: Case) -> Explanation:
    """Runs its own event loop."""
    if gap := case.gap_for(policy):
        return _unexplained(case, policy.bundle.revision, _WHY_UNKNOWN[gap.cause].format(".".join(gap.path)))
    answer = asyncio.run(_answer(opa, policy, case))
    verdict, explanation = (
        Verdict.of(answer.decision),
        _unexplained(case, policy.bundle.revision, answer.error),
    )
    if verdict.effect == ERROR and not answer.error:
        explanation.note = "A rule states a limit that cannot be enforced."
    explanation.decision = verdict.plain()
    if case.verdict:
        known = verdict._replace(obligations=None) if case.verdict.obligations is None else verdict
        explanation.same_as_recorded = known == case.verdict
    rules = [_shown(each, each.hook in _DECIDING.get(verdict.effect, ())) for each in answer.fired]
    explanation.rules = sorted(rules, key=lambda rule: not rule["decides"])
    return explanation


async def _answer(opa: Path, policy: Draft, case: Case) -> Answer:
    try:
        async with contextlib.aclosing(Trial(opa, policy)) as trial, asyncio.timeout(SECONDS):
            return (await trial.answers([case.input]))[0]
    except TimeoutError:
        raise SetupError(f"the rules took more than {SECONDS} s for one call") from None


def _unexplained(case: Case, revision: str, note: str) -> Explanation:
    recorded = case.verdict.plain() if case.verdict else None
    return Explanation(
        case.call_id, case.tenant, case.tool, case.time, revision, case.input, recorded, note=note
    )


def _hiding(policy: Draft, reasons: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The `hide` rules that state a recorded reason word for word."""
    return [
        _shown(Fired(rule.hook, rule.place, {name: reason[name] for name in ("code", "message")}), True)
        for reason in reasons
        for rule in policy.rules
        if rule.hook == "hide" and json.dumps(reason["message"], ensure_ascii=False) in rule.head
    ]


def _shown(fired: Fired, decides: bool) -> dict[str, Any]:
    return fired._asdict() | {"decides": decides}
