"""What the audit says about a call. Everything that could hold a sensitive value passes through here."""

import time
from typing import Any

from pydantic_core import to_json

from callwarden.audit.record import SERVICE_TENANT, Record
from callwarden.audit.veil import narrowed
from callwarden.pipeline.call import Call
from callwarden.registry.tool import Tool
from callwarden.store.sealing import Sealer
from callwarden.validation.spelling import REPAIRED_JSON

_WITHIN_THE_TENANT = ("missing_role", "no_source")
"""Reasons to hide a tool that leave no doubt that the caller's tenant may know of it."""


def opening(sealer: Sealer, call: Call, kind: str, status: str) -> Record:
    """The first record of a call, or its only one: who asked for what, and what policy said."""
    tool, decision = _known_tool(call), call.decision
    details: dict[str, Any] = {"caller": call.caller.facts, "credential": call.caller.reference}
    if tool is None:
        details["requested_tool"] = call.request.tool
    if tool is None or call.sent is None:  # Without a schema, nothing says which values are sensitive.
        details["sent"] = _digest(sealer, call, call.request.arguments)
    elif call.policy_input is None or call.sent != call.arguments:
        details["sent"] = _redacted(sealer, call, call.sent)
    if call.repairs and any(repair.code == REPAIRED_JSON for repair in call.repairs):
        details["sent_text"] = _text(sealer, call, call.request.arguments)
    if call.policy_input:
        details["arguments"] = _redacted(sealer, call, call.arguments)
        details["input"] = {
            key: value for key, value in call.policy_input.items() if key not in ("caller", "arguments")
        } | {"tool": narrowed(call.policy_input["tool"], call.caller.tenant)}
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
        "hidden_because": (tool and call.hidden_because) or None,
        # What its business rules tried. A call that starts has that in its outcome.
        "egress": (status != "allowed" and _egress(sealer, call)) or None,
    }
    record = _record(sealer, call, kind, status, details)
    if call.found and not tool:
        facts = {
            "call_id": call.id,
            "tool": call.tool.name,
            "tool_version": call.tool.version,
            "hidden": True,
        }
        facts["caller_tenant"] = call.caller.tenant
        record.aside = Record(SERVICE_TENANT, "hidden_tool", facts, {"hidden_because": call.hidden_because})
    return record


def outcome(sealer: Sealer, call: Call, **more: Any) -> Record:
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
    return _record(sealer, call, "outcome", call.result.status, details | more)


def _record(sealer: Sealer, call: Call, kind: str, status: str, details: dict[str, Any]) -> Record:
    faults, tool = call.result.faults, _known_tool(call)
    if faults:
        details["faults"] = _text(
            sealer, call, [{"code": f.code, "field": f.field, "message": f.message} for f in faults]
        )
    if call.queries:
        details["queries"] = [query | {"sql": _text(sealer, call, query["sql"])} for query in call.queries]
        call.queries = []
    facts = {
        "call_id": call.id,
        "tool": tool and tool.name,
        "tool_version": tool and tool.version,
        "hidden": True if tool and call.hidden_because else None,
        "status": status,
        "code": faults[0].code if faults else None,
        "revision": call.result.revision,
        "run_id": call.request.run_id,
        "trace_id": call.request.origin.trace_id,
        "repeats": call.result.call_id if call.result.call_id != call.id else None,
        "ms": _milliseconds(call) if kind == "outcome" else None,
    }
    return Record(call.caller.tenant, kind, facts, details)


def _known_tool(call: Call) -> Tool | None:
    """Another tenant's tool is recorded like a name that does not exist. Only operators learn more."""
    foreign = any(fault.code not in _WITHIN_THE_TENANT for fault in call.hidden_because)
    return None if foreign else call.found


def _milliseconds(call: Call) -> float | None:
    """A call's id begins with the time of its arrival. A held call's wait would drown the rest."""
    return None if call.held else round(max(time.time_ns() // 1000 - int(call.id[:14], 16), 0) / 1000, 1)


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
    tool = _known_tool(call) if value else None
    return _digest(sealer, call, value) if tool and tool.parameters.has_secrets else value


def _digest(sealer: Sealer, call: Call, value: Any) -> dict[str, str]:
    return {"redacted": sealer.digest("argument", call.caller.tenant, to_json(value))}
