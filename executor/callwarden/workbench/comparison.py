"""Sets a draft's answers against the recorded ones, and finds the rules behind each difference."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callwarden.workbench import revisions
from callwarden.workbench.cases import ERROR, VISIBLE, Case, Verdict
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.draft import Draft
from callwarden_policy.opa.trial import Answer, Fired, Trial

WORTH_LOADING = 1000
"""So many calls take about as long to evaluate as their revision takes to load."""
_REFUSING = ("hide", "deny")
_QUERY = ("input", "query")


@dataclass
class Finding:
    case: Case
    change: str = ""
    before: Verdict | None = None
    after: Verdict | None = None
    rules: list[str] = field(default_factory=list)
    """`+ file:line` now fires in the draft; `- file:line` fired in the call's own revision."""
    unjudged: str = ""
    """Why it is not known whether anything changes."""

    def plain(self) -> dict[str, Any]:
        case = self.case
        about = {
            name: getattr(case, name) for name in ("call_id", "time", "tenant", "tool", "kind", "revision")
        }
        if not (self.before and self.after):
            return about | {"unjudged": self.unjudged}
        verdicts = {"before": self.before.plain(), "after": self.after.plain()}
        stricter = self.after.is_stricter_than(self.before)
        return about | {"change": self.change, "stricter": stricter, "rules": self.rules} | verdicts


class Comparison:
    def __init__(self, opa: Path, state: Path, draft: Draft, folder: Path | None = None) -> None:
        self.draft = draft
        self._opa, self._state, self._folder = opa, state, folder
        self._quick, self._naming = Trial(opa, draft, folder, name_rules=False), Trial(opa, draft, folder)
        # The audit is read in order, so one earlier revision is in use at a time, or two around an edit.
        self._earlier: dict[str, Trial | None] = {}
        self._turn = asyncio.Lock()
        self._seen: Counter[str] = Counter()

    async def findings(self, cases: Sequence[Case]) -> list[Finding]:
        """A query that both policies treat like its call has no finding."""
        untouched = await self._untouched(cases)
        asked = [case for case in cases if not (id(case) in untouched or case.gap_for(self.draft))]
        first = await _answers(self._quick, [case for case in asked if case.kind == "call"])
        same = {id(c) for c in asked if id(c) in first and Verdict.of(first[id(c)].decision) == c.verdict}
        same |= untouched
        findings = [Finding(case) for case in cases if id(case) in same]
        answers = await _answers(self._naming, [case for case in asked if id(case) not in same])
        open_cases = []
        for case in cases:
            answer = answers.get(id(case))
            if answer and _only_adds(case, answer) and (finding := _finding(case, None, answer)):
                findings.append(finding)
            elif id(case) not in same:
                open_cases.append((case, answer))
        open_cases.sort(key=lambda pair: pair[0].revision)
        async with self._turn:
            for revision, group in itertools.groupby(open_cases, lambda pair: pair[0].revision):
                findings += await self._against(await self._kept(revision), list(group))
        return findings

    async def _untouched(self, cases: Sequence[Case]) -> set[int]:
        """The id() of each call whose rules the draft leaves as they were, so that it need not be evaluated."""
        self._seen.update(case.revision for case in cases)
        revision = cases[0].revision
        if revision not in self._earlier and self._seen[revision] > WORTH_LOADING:
            async with self._turn:
                await self._kept(revision)
        if not (earlier := self._earlier.get(revision)):
            return set()
        calls = (case for case in cases if (case.kind, case.revision) == ("call", revision))
        return {id(case) for case in calls if case.has_same_rules(earlier.draft, self.draft)}

    async def _against(self, earlier: Trial | None, pairs: list[tuple[Case, Answer | None]]) -> list[Finding]:
        policies = [self.draft, earlier.draft] if earlier else [self.draft]
        pairs = [pair for pair in pairs if _matters(pair[0], policies)]
        asked = [case for case, answer in pairs if earlier and answer and not case.gap_for(earlier.draft)]
        then = await _answers(earlier, asked) if earlier else {}
        findings = []
        for case, answer in pairs:
            finding = _finding(case, then.get(id(case)), answer) if answer else None
            if finding is None:
                finding = Finding(case)
                if not (earlier and case.has_same_rules(earlier.draft, self.draft)):
                    gaps = (case.gap_for(policy) for policy in policies)
                    finding.unjudged = str(next(filter(None, gaps), "revision_not_kept"))
            findings.append(finding)
        return findings

    async def _kept(self, revision: str) -> Trial | None:
        if revision not in self._earlier:
            if len(self._earlier) > 1 and (oldest := self._earlier.pop(next(iter(self._earlier)))):
                await oldest.aclose()
            try:
                draft = await asyncio.to_thread(kept_draft, self._opa, self._state, revision)
                self._earlier[revision] = Trial(self._opa, draft, self._folder)
            except SetupError:
                self._earlier[revision] = None
        return self._earlier[revision]

    async def aclose(self) -> None:
        for trial in filter(None, (self._quick, self._naming, *self._earlier.values())):
            await trial.aclose()


async def _answers(trial: Trial, cases: list[Case]) -> dict[int, Answer]:
    """By the id() of each case."""
    return dict(zip(map(id, cases), await trial.answers([case.input for case in cases]), strict=True))


def kept_draft(opa: Path, state: Path, revision: str) -> Draft:
    return Draft.of(opa, revisions.load(state, revision), check=False)


def _only_adds(case: Case, answer: Answer) -> bool:
    """Whether the draft's own rules account for the difference, so that the earlier ones need not be asked."""
    before, after = case.verdict, Verdict.of(answer.decision)
    if case.kind != "call" or before is None or before.obligations is None:
        return False
    return after.effect == "deny" or (
        before[:3] == after[:3]
        and all((after.obligations or {}).get(name) == each for name, each in before.obligations.items())
    )


def _matters(case: Case, policies: list[Draft]) -> bool:
    unknown_refusal = len(policies) == 1 and case.verdict is None
    return case.kind != "query" or unknown_refusal or any(case.reach(each).reads(_QUERY) for each in policies)


def _finding(case: Case, then: Answer | None, now: Answer) -> Finding | None:
    """None if too little is known of the earlier answer."""
    before, after = case.verdict, Verdict.of(now.decision)
    if case.kind == "hidden" and now.decision:
        if any(each.hook == "hide" for each in now.fired):
            return Finding(case)
        hid = [each for each in then.fired if each.hook == "hide"] if then else []
        return Finding(case, f"hidden -> {VISIBLE}", before, Verdict(VISIBLE), _listed("-", hid))
    if before is None or (before.obligations is None and not before.refuses):
        if then:
            before = Verdict.of(then.decision)
        elif before is None or before.effect == after.effect:
            return None
    if not (change := before.change_to(after)):
        return Finding(case)
    return Finding(case, change, before, after, _rules_behind(before, after, then, now))


def _rules_behind(before: Verdict, after: Verdict, then: Answer | None, now: Answer) -> list[str]:
    if after.effect == ERROR and now.error:
        return [f"! {now.error}"]
    if after.effect == "deny":
        return _listed("+", [each for each in now.fired if each.hook in _REFUSING])
    if then is None or then.error:
        was, becomes = before.terms(), after.terms()
        hooks = {
            "approvers" if name == "approval" else name for name in becomes if was.get(name) != becomes[name]
        }
        if before.effect == "allow":
            hooks.add(after.effect)
        added = [] if before.refuses else _listed("+", [each for each in now.fired if each.hook in hooks])
        return added or ["- a rule of the call's own revision, which cannot be evaluated"]
    if before.effect == "deny":
        return _listed("-", [each for each in then.fired if each.hook in _REFUSING])
    return _listed("+", _only_in(now, then)) + _listed("-", _only_in(then, now))


def _only_in(first: Answer, second: Answer) -> list[Fired]:
    others = [(each.hook, each.value) for each in second.fired]
    return [each for each in first.fired if (each.hook, each.value) not in others]


def _listed(sign: str, fired: list[Fired]) -> list[str]:
    return sorted({f"{sign} {each.place}" for each in fired})
