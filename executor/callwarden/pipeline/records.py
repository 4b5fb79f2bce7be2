"""What the audit says about a call. Everything that could hold a sensitive value passes through here."""

from typing import Any

from pydantic_core import to_json

from callwarden.audit.record import Record
from callwarden.pipeline.call import Call
from callwarden.store.sealing import Sealer


def opening(sealer: Sealer, call: Call, kind: str, status: str) -> Record:
    """The first record of a call, or its only one: who asked for what, and what policy said."""
    tool, decision = call.found, call.decision
    details: dict[str, Any] = {"caller": call.caller.facts, "credential": call.caller.reference}
    if tool is None:
        details["requested_tool"] = call.request.tool
    if tool is None or call.sent is None:  # Without a schema, nothing says which values are sensitive.
        details["sent"] = _digest(sealer, call, call.request.arguments)
    elif call.policy_input is None or call.sent != call.arguments:
        details["sent"] = _redacted(sealer, call, call.sent)
    if call.policy_input:
        details["arguments"] = _redacted(sealer, call, call.arguments)
        details["input"] = {
            key: value for key, value in call.policy_input.items() if key not in ("caller", "arguments")
        }
    if decision:
        details["decision"] = {
            "effect": decision.effect,
            "risk": decision.risk,
            "approval": decision.approval if decision.effect == "require_approval" else None,
            "obligations": _text(
                sealer, call, {name: each for name, each in vars(decision.obligations).items() if each}
            ),
            "limits": vars(call.limits) if decision.effect != "deny" else None,
        }
    details |= {
        "tool_call_id": call.request.tool_call_id or None,
        "origin": call.request.origin.given or None,
        "repairs": _text(sealer, call, call.repairs) or None,
        "hidden_because": call.hidden_because or None,
    }
    return _record(sealer, call, kind, status, details)


def outcome(sealer: Sealer, call: Call) -> Record:
    summary = call.output_summary
    details = {
        "caller": call.caller.facts,
        "output": summary
        and summary | {"digest": sealer.digest("output", call.caller.tenant, call.whole_output)},
        "usage": {name: round(value, 3) for name, value in vars(call.usage).items()},
        "egress": _egress(sealer, call) or None,
        "attempts": call.attempts if call.attempts > 1 else None,
        "cache_age_seconds": call.result.cache_age,
        "artifacts": [artifact["id"] for artifact in call.result.artifacts] or None,
    }
    return _record(sealer, call, "outcome", call.result.status, details)


def _record(sealer: Sealer, call: Call, kind: str, status: str, details: dict[str, Any]) -> Record:
    faults = call.result.faults
    if faults:
        details["faults"] = _text(
            sealer, call, [{"code": f.code, "field": f.field, "message": f.message} for f in faults]
        )
    if call.queries:
        details["queries"] = [query | {"sql": _text(sealer, call, query["sql"])} for query in call.queries]
        call.queries = []
    facts = {
        "call_id": call.id,
        "tool": call.found and call.found.name,
        "tool_version": call.found and call.found.version,
        "status": status,
        "code": faults[0].code if faults else None,
        "revision": call.result.revision,
        "run_id": call.request.run_id,
        "trace_id": call.request.origin.trace_id,
        "repeats": call.result.call_id if call.result.call_id != call.id else None,
    }
    return Record(call.caller.tenant, kind, facts, details)


def _egress(sealer: Sealer, call: Call) -> list[dict[str, Any]]:
    """The tool chose each host and path, and may have put a sensitive argument in them."""
    chosen = ("path", "reason", "host")
    return [
        attempt | {name: _text(sealer, call, attempt[name]) for name in chosen if name in attempt}
        for attempt in call.egress
    ]


def _redacted(sealer: Sealer, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
    return call.tool.parameters.redact(arguments, lambda value: _digest(sealer, call, value))


def _text(sealer: Sealer, call: Call, value: Any) -> Any:
    """Text that a tool or a rule wrote may quote a sensitive argument, in any spelling."""
    return (
        _digest(sealer, call, value) if value and call.found and call.found.parameters.has_secrets else value
    )


def _digest(sealer: Sealer, call: Call, value: Any) -> dict[str, str]:
    return {"redacted": sealer.digest("argument", call.caller.tenant, to_json(value))}
