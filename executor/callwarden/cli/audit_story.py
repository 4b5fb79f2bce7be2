"""A call's story as text."""

import json
from collections.abc import Iterator
from typing import Any

_LABEL = 10


def story_lines(story: dict[str, Any]) -> Iterator[str]:
    for label, text in _parts(story):
        if text:
            yield f"{label:<{_LABEL}} {text}"


def _parts(story: dict[str, Any]) -> Iterator[tuple[str, str]]:
    caller, outcome = story["caller"] or {}, story["outcome"]
    yield "Call", _joined(story["call_id"], _time(story), "a dry run" if story["dry_run"] else "")
    yield "Caller", _named(tenant=story["tenant"], **_pick(caller, "subject end_user roles"))
    yield "Tool", _joined(story["tool"], _named(version=story["tool_version"]))
    yield (
        "Origin",
        _named(
            **{"run": story["run_id"], "trace": story["trace_id"]}
            | _pick(story["origin"] or {}, "conversation_id agent model prompt_version")
        ),
    )
    yield "Repeats", story["repeats"]
    yield "Task", story["task_id"]
    for step in story["steps"]:
        yield "Step", step
    yield "Sent", _json(story["sent_text"] or story["sent"])
    yield from _faults("Repaired", story["repairs"])
    is_as_sent = story["arguments"] == story["sent"] is not None and not story["sent_text"]
    yield "Arguments", "as sent" if is_as_sent else _json(story["arguments"])
    yield from _faults("Hidden", story["hidden_because"])
    for event in sorted([*story["decisions"], *story["reviews"]], key=lambda event: event["time"]):
        if "verdict" in event:
            yield (
                "Review",
                _joined(
                    _time(event),
                    event["verdict"],
                    _named(by=event["approver"], **_pick(event, "mfa code comment")),
                ),
            )
        else:
            yield (
                "Decision",
                _joined(_time(event), event["status"], _named(**_pick(event, "risk revision obligations"))),
            )
            yield from _faults("", event["faults"] if event["faults"] != outcome["faults"] else None)
    for query in story["queries"]:
        yield (
            "SQL",
            " ".join(query["sql"].splitlines()) if isinstance(query["sql"], str) else _json(query["sql"]),
        )
        yield "", _named(**{name: value for name, value in query.items() if name != "sql"})
    for attempt in story["egress"]:
        yield "Egress", _named(**attempt)
    yield "Resources", _named(**story["usage"] or {}, **_pick(story, "ms attempts cache_age_seconds"))
    yield "Output", _named(**story["output"] or {}, artifacts=story["artifacts"])
    yield (
        "Outcome",
        _joined(_time(outcome), outcome["status"], _named(**_pick(outcome, "code operator note"))),
    )
    yield from _faults("", outcome["faults"])
    yield "Erased", ", ".join(story["erased"])


def _faults(label: str, faults: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(faults, list):  # For a tool with sensitive values, they are one digest.
        yield label, _json(faults)
        return
    for fault in faults:
        yield label, _joined(fault["code"], fault.get("field"), fault["message"])


def _time(event: dict[str, Any]) -> str:
    return event["time"][:23] + "Z" if event["time"] else ""


def _pick(values: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: values.get(name) for name in names.split()}


def _named(**values: Any) -> str:
    """Text with spaces is quoted, so that none can pass for another field."""
    return " ".join(
        f"{name}={value if isinstance(value, str) and not set(value) & set(' ="') else _json(value)}"
        for name, value in values.items()
        if value not in (None, "", [], {})
    )


def _joined(*parts: str | None) -> str:
    return "  ".join(filter(None, parts))


def _json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)
