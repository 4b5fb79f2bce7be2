"""A Result as the result of tools/call."""

import dataclasses
from typing import Any

from pydantic_core import from_json

from callwarden.fronts.mcp.asking import META_PREFIX
from callwarden.fronts.mcp.definitions import structured
from callwarden.pipeline.result import Result
from callwarden.providers.rendering import MAX_ERROR_BYTES, leading, model_text
from callwarden.registry.tool import Tool

WAITING = ("pending_approval", "running")
_LATER = "To get its result later, call {tool} with call_id {call_id}."


def with_advice(result: Result, getter: str) -> Result:
    """The result of a call that has not ended, saying which tool fetches it."""
    first, *others = result.faults
    message = f"{first.message} {_LATER.format(tool=getter, call_id=result.call_id)}"
    return dataclasses.replace(result, faults=(dataclasses.replace(first, message=message), *others))


def tool_result(result: Result, attached: list[dict[str, Any]]) -> dict[str, Any]:
    facts: dict[str, Any] = {"call_id": result.call_id, "status": result.status}
    if result.faults:
        facts |= {"code": result.faults[0].code, "retryable": result.retryable}
    if result.replayed:
        facts["replayed"] = True
    if result.cache_age is not None:
        facts["cache_age_seconds"] = result.cache_age
    if result.repairs:
        repairs = leading(result.repairs, MAX_ERROR_BYTES)
        facts["repairs"] = [{"code": r.code, "field": r.field, "message": r.message} for r in repairs]
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": model_text(result)}, *attached],
        "isError": result.status != "ok",
        "_meta": {META_PREFIX + name: value for name, value in facts.items()},
    }


def structured_text(result: Result, tool: Tool | None) -> bytes:
    """On one line. An error has none: some clients check it against the output schema even then."""
    if result.status != "ok":
        return b""
    text = (result.output or b"null").replace(b"\n", b" ").replace(b"\r", b" ").lstrip()
    partial = bool(tool and result.artifacts and _is_page(result, tool, from_json(text)))
    wrapper = structured(tool.listing if tool else None, {} if text[:1] == b"{" else None, partial=partial)
    return b'{"%s":%s}' % (next(iter(wrapper)).encode(), text) if wrapper else text


def _is_page(result: Result, tool: Tool, value: Any) -> bool:
    if not (tool.definition.output and isinstance(value, dict)):
        return False
    continues = value.get("artifact_id") == result.artifacts[-1]["id"] and "next_offset" in value
    return continues or bool(tool.definition.output.faults(value))
