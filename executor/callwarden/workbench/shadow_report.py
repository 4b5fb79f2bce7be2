"""What shadow mode has recorded."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from callwarden.store.database import reading
from callwarden.workbench.history import Recorded, Selection, rows
from callwarden.workbench.replay import Report
from callwarden_policy.errors import SetupError

DIFFERENCE = "shadow"
TALLY = "shadow_tally"
"""Counts the other calls, so that no differences can be told from no calls."""
UNCHANGED = "unchanged"


def shadow_report(
    state: Path,
    selection: Selection,
    draft: str | None = None,
    each: Callable[[dict[str, Any]], None] | None = None,
) -> Report:
    """For the revision `draft`, or the last one that judged a selected call."""
    with reading(state) as connection:

        def records() -> Iterator[Recorded]:
            return map(Recorded, rows(connection, selection._replace(tool=None), (DIFFERENCE, TALLY)))

        last = deque(
            (record.facts["draft"] for record in records() if draft in (None, record.facts["draft"])), 1
        )
        if not last:
            raise SetupError("No such calls have been shadowed. Name a folder of rules in `shadow_policy`.")
        report = Report(last[0])
        for record in records():
            facts = record.facts
            if facts["draft"] != report.draft:
                continue
            if facts["kind"] == TALLY:
                for tool, counts in (record.get("counts") or {}).items():
                    if selection.tool in (None, tool):
                        report.unchanged += counts.pop(UNCHANGED, 0)
                        report.unjudged += sum(counts.values())
                        if counts:
                            report.unjudged_by_tool[tool].update(counts)
            elif selection.tool in (None, facts["tool"]):
                erased = {name: facts[name] for name in ("call_id", "time", "tenant", "tool")}
                report.add(found := record.get("difference") or erased | {"change": "erased", "rules": []})
                if each:
                    each(found)
    return report
