"""A result as the text that a model reads."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from callwarden.pipeline.result import Result
from callwarden_policy.errors import Fault

MAX_ERROR_BYTES = 24_000
_MAX_MESSAGE = 4000
_MAX_ACCEPTED_BYTES = 4000
_REPLAYED = "This is the result of an identical earlier call. The tool did not run again."


def model_text(result: Result) -> str:
    """JSON: the output itself, unless there is more to say about it; or the status, call id and error."""
    told: dict[str, Any] = {"status": result.status, "call_id": result.call_id}
    if result.replayed:
        told |= {"replayed": True, "notice": _REPLAYED}
    if result.status != "ok":
        return to_json(told | {"error": _error(result)}).decode()
    output = result.output or b"null"
    if files := [each for each in result.artifacts if each["id"].encode() not in output]:
        told["artifacts"] = files
    if result.replayed or files or (result.is_referable and result.call_id.encode() not in output):
        output = b'%s,"output":%s}' % (to_json(told)[:-1], output)
    return output.decode(errors="replace")


def shortened(fault: Fault, room: int = MAX_ERROR_BYTES) -> Fault:
    """Within about `room` bytes of JSON."""
    accepted = fault.accepted
    while len(to_json(accepted)) > min(room // 4, _MAX_ACCEPTED_BYTES) and accepted:
        accepted = accepted[: len(accepted) // 2]
    message, field = _cut(fault.message[:_MAX_MESSAGE], room // 2), _cut(fault.field, room // 8)
    return Fault(
        fault.code, message, field, accepted, fault.nearest if len(fault.nearest) < room // 8 else ""
    )


def leading(faults: tuple[Fault, ...], room: int) -> Iterator[Fault]:
    """The first fault, and as many of the next as fit in `room` bytes."""
    left = room
    for index, fault in enumerate(shortened(each, room) for each in faults):
        left -= len(to_json(fault))
        if index and left < 0:
            return
        yield fault


def _cut(text: str, room: int) -> str:
    while text and (size := len(to_json(text))) > room:
        text = text[: len(text) * room // size]
    return text


def _error(result: Result) -> dict[str, Any]:
    faults = [
        {name: value for name, value in vars(fault).items() if value}
        for fault in leading(result.faults, MAX_ERROR_BYTES)
    ]
    error = (faults[0] if faults else {}) | {"retryable": result.retryable}
    if result.retry_after:
        error["retry_after_seconds"] = round(result.retry_after, 1)
    return error | {"more": faults[1:]} if faults[1:] else error
