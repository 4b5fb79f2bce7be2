"""What a draft would have changed in the recorded calls."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callwarden.store.database import reading
from callwarden.workbench import history
from callwarden.workbench.cases import Case
from callwarden.workbench.comparison import Comparison, Finding
from callwarden.workbench.history import Selection
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.draft import Draft

_BATCH_CASES = 100
_BATCH_BYTES = 1 << 20
_BATCHES_AT_ONCE = 3
_EXAMPLES = 20
_EXAMPLES_OF_A_KIND = 3

type _Counts = defaultdict[str, Counter[str]]


def _counts() -> _Counts:
    return defaultdict(Counter)


@dataclass
class Report:
    draft: str
    unchanged: int = 0
    changed: int = 0
    stricter: int = 0
    """Of the changed, those that the draft holds or refuses where they got further before."""
    unjudged: int = 0
    never_asked: int = 0
    """Calls that ended before policy saw them, such as invalid ones."""
    by_tool: _Counts = field(default_factory=_counts)
    by_tenant: _Counts = field(default_factory=_counts)
    by_rule: _Counts = field(default_factory=_counts)
    unjudged_by_tool: _Counts = field(default_factory=_counts)
    changed_examples: list[dict[str, Any]] = field(default_factory=list)
    unjudged_examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, finding: dict[str, Any]) -> None:
        """Takes `Finding.plain` of a call that changed or could not be judged."""
        tool = finding["tool"]
        if cause := finding.get("unjudged"):
            self.unjudged += 1
            self.unjudged_by_tool[tool][cause] += 1
            alike, examples = self.unjudged_by_tool[tool][cause], self.unjudged_examples
        else:
            change = finding["change"]
            self.changed += 1
            self.stricter += finding.get("stricter", False)
            self.by_tool[tool][change] += 1
            self.by_tenant[finding["tenant"]][change] += 1
            for rule in finding["rules"]:
                self.by_rule[rule][change] += 1
            alike, examples = self.by_tool[tool][change], self.changed_examples
        if alike <= _EXAMPLES_OF_A_KIND and len(examples) < _EXAMPLES:
            examples.append(finding)


def replay(
    opa: Path,
    state: Path,
    draft: Draft,
    selection: Selection,
    *,
    seconds: float | None = None,
    each: Callable[[dict[str, Any]], None] | None = None,
) -> Report:
    """Runs its own event loop. `each` is told of every call that changes or cannot be judged."""
    report = Report(draft.bundle.revision)

    def count(findings: list[Finding]) -> None:
        for finding in findings:
            if finding.change or finding.unjudged:
                report.add(plain := finding.plain())
                if each:
                    each(plain)
            else:
                report.unchanged += 1

    def asked(cases: Iterable[Case | None]) -> Iterator[Case]:
        for case in cases:
            if case:
                yield case
            else:
                report.never_asked += 1

    async def run(cases: Iterable[Case]) -> None:
        comparison = Comparison(opa, state, draft)
        under_way: deque[asyncio.Task[list[Finding]]] = deque()
        try:
            async with asyncio.timeout(seconds):
                for batch in batches(cases, _BATCH_CASES):
                    under_way.append(asyncio.create_task(comparison.findings(batch)))
                    await asyncio.sleep(0)  # It is sent, so OPA works while the next is read.
                    if len(under_way) == _BATCHES_AT_ONCE:
                        count(await under_way.popleft())
                while under_way:
                    count(await under_way.popleft())
        except TimeoutError:
            raise SetupError(f"the replay took more than {seconds:g} s. Choose fewer calls.") from None
        finally:
            for task in under_way:
                task.cancel()
            await asyncio.gather(*under_way, return_exceptions=True)
            await comparison.aclose()

    with reading(state) as connection:
        asyncio.run(run(asked(history.cases(connection, selection))))
    return report


def batches(cases: Iterable[Case], most: int) -> Iterator[list[Case]]:
    batch, size = list[Case](), 0
    for case in cases:
        batch.append(case)
        if (size := size + case.size) > _BATCH_BYTES or len(batch) == most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
