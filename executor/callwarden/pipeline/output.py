"""Checks what came out of the jail, and fits it to the caller's budget."""

from typing import Any

from pydantic_core import from_json

from callwarden.data.reader import Table
from callwarden.pipeline.artifacts import Artifact, rows_of
from callwarden.pipeline.call import Call
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.limits import exceeded

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def bound(call: Call, output: bytes | Table) -> None:
    text = output.text if isinstance(output, Table) else output
    is_analytics = call.tool.action.kind == "analytics"
    if is_analytics and text.startswith(b'{"'):  # After the cache, since each call has an id of its own.
        text = b'{"call_id":"%s",%s' % (call.id.encode(), text[1:])
    call.whole_output = text
    if isinstance(output, Table) and not call.tool.definition.output:
        # Our own runner encoded and capped it. Parsing it here would take as long as the query did.
        call.output_summary = {"type": "object", "bytes": len(text), "rows": output.rows}
    else:
        value = _checked(call, text)
        rows = rows_of(value)
        if rows and len(rows) > call.limits.rows:
            raise exceeded("row_limit", call.limits)
        shape = {"type": _TYPES.get(type(value), "number"), "bytes": len(text)}
        call.output_summary = shape if rows is None else shape | {"rows": len(rows)}
    call.result.status, call.result.output = "ok", text
    if "create_chart" in call.catalogue.tools:
        call.result.is_referable = is_analytics or "rows" in call.output_summary or b"[{" in text
    call.result.artifacts = [artifact.reference for artifact in call.artifacts]
    fit(call)


def fit(call: Call) -> None:
    """An output past the caller's budget becomes an artifact, and its first page takes its place."""
    result, budget = call.result, call.request.max_output_bytes
    if len(result.output) > budget:
        artifact = Artifact.of_output(
            from_json(result.output), result.output, budget, call.catalogue.settings
        )
        call.artifacts.append(artifact)
        result.output, result.artifacts = artifact.preview(budget), [*result.artifacts, artifact.reference]


def _checked(call: Call, text: bytes) -> Any:
    ran = "The tool ran, so do not repeat the call" if call.has_side_effects else "The tool ran"
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Failed(
            Fault("invalid_output", f"{ran}, but its output is not JSON ({error}). Tell its author.")
        ) from None
    schema = call.tool.definition.output
    if faults := schema and schema.faults(value):
        reasons = " ".join(fault.message for fault in faults[:5])
        raise Failed(
            Fault("invalid_output", f"{ran}, but its output breaks its schema. Tell its author. {reasons}")
        )
    return value
