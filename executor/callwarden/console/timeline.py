"""A run's records as steps in time."""

from dataclasses import dataclass
from typing import Any

from callwarden.audit.query import seconds_of
from callwarden.audit.story import story_of

_LEAST_PERCENT = 0.8


@dataclass
class Step:
    records: list[dict[str, Any]]
    story: dict[str, Any] | None
    """None for a record that is about no call, such as a report of usage."""
    after_ms: float
    took_ms: float
    left: float
    width: float
    """In percent of the run's length."""


def steps_of(records: list[dict[str, Any]]) -> list[Step]:
    """From records that are oldest first."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        if record["kind"] != "unreadable":
            groups.setdefault(record.get("call_id") or record["hash"], []).append(record)
    spans = [
        (seconds_of(group[0]["time"]), seconds_of(group[-1]["time"]), group) for group in groups.values()
    ]
    if not spans:
        return []
    start = min(began for began, _, _ in spans)
    length = max(ended for _, ended, _ in spans) - start or 1
    return [
        Step(
            group,
            story_of(group) if "call_id" in group[0] else None,
            (began - start) * 1000,
            (ended - began) * 1000,
            round((began - start) / length * (100 - _LEAST_PERCENT), 2),
            round(max((ended - began) / length * 100, _LEAST_PERCENT), 2),
        )
        for began, ended, group in spans
    ]
