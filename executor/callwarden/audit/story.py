"""One call's records, joined into one account."""

from typing import Any

_OPENINGS = ("decision", "check", "replay", "access")
_NOT_ENDINGS = ("allowed", "approved", "rejected")


def story_of(records: list[dict[str, Any]]) -> dict[str, Any]:
    """From the records of one call, oldest first. What was not recorded, or was erased, is None or empty."""
    own = [record for record in records if record["kind"] in (*_OPENINGS, "outcome", "settlement")]

    def values(name: str, among: list[dict[str, Any]] = own) -> list[Any]:
        found = (record.get(name, record["details"].get(name)) for record in among)
        return [value for value in found if value is not None]

    def first(name: str, among: list[dict[str, Any]] = own) -> Any:
        return next(iter(values(name, among)), None)

    def last(name: str) -> Any:
        return first(name, own[::-1])

    endings = [record for record in own if record["status"] not in _NOT_ENDINGS]
    ending = endings[-1] if endings and endings[-1] is own[-1] else {"details": {}}
    openings = [record for record in own if record["kind"] in _OPENINGS and record["kind"] != "access"]
    tasks = [record for record in records if record["kind"] == "task"]
    return {
        **{name: records[0].get(name) for name in ("call_id", "tenant", "time")},
        **{name: first(name) for name in ("caller", "credential", "run_id", "trace_id", "origin", "repeats")},
        "tool": first("tool", records) or first("requested_tool"),
        "tool_version": first("tool_version", records),
        "hidden_because": first("hidden_because", records),
        "task_id": first("task_id", tasks),
        "steps": [each for each in first("calls", tasks) or () if each != records[0].get("call_id")],
        "dry_run": any(record["kind"] == "check" for record in own),
        # The arguments as sent are recorded only where they differ from the final ones.
        "sent": next(iter(values("sent", openings[:1]) + values("arguments", openings[:1])), None),
        "sent_text": first("sent_text"),
        "repairs": first("repairs") or [],
        "arguments": last("arguments"),
        "decisions": [_decision(record) for record in openings],
        "reviews": [_review(record) for record in records if record["kind"] in ("review", "review_refused")],
        **{
            name: [each for part in values(name) for each in part]
            for name in ("queries", "egress", "artifacts")
        },
        **{name: last(name) for name in ("usage", "attempts", "cache_age_seconds", "output", "ms")},
        "outcome": {
            "status": ending.get("status", "running"),
            **{name: ending.get(name) for name in ("code", "time")},
            **{name: ending["details"].get(name) for name in ("faults", "operator", "note")},
        },
        "erased": sorted({name for record in records for name in record.get("erased", ())}),
        "records": [
            {name: record.get(name) for name in ("time", "kind", "status", "writer", "seq", "hash")}
            for record in records
        ],
    }


def _decision(record: dict[str, Any]) -> dict[str, Any]:
    details = record["details"]
    return {
        **{name: record.get(name) for name in ("time", "status", "revision")},
        **details.get("decision", {}),
        "reads": details.get("input", {}).get("query"),
        "faults": details.get("faults"),
    }


def _review(record: dict[str, Any]) -> dict[str, Any]:
    details = record["details"]
    return {
        "time": record["time"],
        "approver": details.get("caller", {}).get("subject"),
        "verdict": record["status"] if record["kind"] == "review" else "refused",
        "code": record.get("code"),
        **{name: details.get(name) for name in ("mfa", "comment")},
    }
