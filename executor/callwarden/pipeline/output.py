"""Checks what came out of the jail, and fits it to the caller's budget."""

from typing import Any

from pydantic_core import from_json

from callwarden.pipeline.artifacts import Artifact, page_of, rows_of
from callwarden.pipeline.call import Call
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.limits import exceeded

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def bound(call: Call, output: bytes) -> None:
    done = "The tool ran, so do not repeat the call" if call.has_side_effects else "The tool ran"
    try:
        value: Any = from_json(output, allow_inf_nan=False)
    except ValueError as error:
        raise Failed(
            Fault("invalid_output", f"{done}, but its output is not JSON ({error}). Tell its author.")
        ) from None
    schema = call.tool.definition.output
    if faults := schema and schema.faults(value):
        reasons = " ".join(fault.message for fault in faults[:5])
        raise Failed(
            Fault("invalid_output", f"{done}, but its output breaks its schema. Tell its author. {reasons}")
        )
    rows = rows_of(value)
    if rows and len(rows) > call.limits.rows:
        raise exceeded("row_limit", call.limits)

    call.output_summary = {
        "type": _TYPES.get(type(value), "number"),
        "bytes": len(output),
        "rows": rows and len(rows),
    }
    call.whole_output = output
    if len(output) > call.request.max_output_bytes:
        artifact = Artifact.of_output(value, output, call.catalogue.settings)
        call.artifacts.append(artifact)
        pieces = (from_json(piece) if artifact.has_rows else piece for _, piece in artifact.chunks)
        output = page_of(artifact, pieces, 0, call.request.max_output_bytes)
    call.result.status, call.result.output = "ok", output
    call.result.artifacts = [artifact.reference for artifact in call.artifacts]
