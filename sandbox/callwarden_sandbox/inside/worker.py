"""A worker's life: take a request, run it, and answer with a result or with faults."""

from __future__ import annotations

import _thread
import errno
import json
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from callwarden_sandbox.authoring.context import Context
from callwarden_sandbox.authoring.errors import ToolError
from callwarden_sandbox.inside import frames
from callwarden_sandbox.inside.encoding import encode

CODE = "/workspace/tools"
Runner = Callable[[dict[str, Any], bytes], bytes]
"""Takes a request and its body, and returns the result as JSON."""

_REHEARSAL = (
    b'{"do":"run","call":{"call_id":"00000000000000000000000000000000","idempotency_key":null,"tenant":"none",'
    b'"subject":"none","end_user":null,"roles":["none"],"attributes":{}},"max_bytes":1000000}'
)
_MAX_TEXT, _MAX_ACCEPTED = 2000, 100
_STARTS_A_TASK = {
    "fork",
    "fork_exec",
    "_fork_exec",
    "posix_spawn",
    "_start_new_thread",
    "_start_joinable_thread",
}
_one_question_at_a_time = _thread.allocate_lock()


class Refused(Exception):
    """Ends a request with faults that are already in their wire form."""

    def __init__(
        self, status: str, faults: list[dict[str, Any]], retryable: bool = False, retry_after: float = 0
    ) -> None:
        self.answer = {"status": status, "faults": faults, "retryable": retryable, "retry_after": retry_after}


class HostError(ToolError):
    """The host refused what the tool asked of it."""


def serve(runner: Runner) -> NoReturn:
    """Answers until it is killed; the supervisor decides whether a worker gets a second request."""
    while True:
        header, body = frames.receive()
        try:
            answer, result = b"{}", runner(json.loads(header.decode()), body)
        except BaseException as error:
            answer, result = encode({"error": _refusal(error).answer}), b""
        flush_prints()
        if os.getpid() != 1:
            os._exit(0)  # A child that the tool forked has returned through this frame.
        with _one_question_at_a_time:
            frames.send(answer, result)


def ask_host(request: dict[str, Any], body: bytes) -> Any:
    return json.loads(exchange(request, body))


def exchange(request: dict[str, Any], body: bytes) -> bytes:
    with _one_question_at_a_time:
        frames.send(encode(request), body)
        header, result = frames.receive()
    error = json.loads(header).get("error")
    if error:
        raise HostError(error["message"], code=error["code"], retryable=error["retryable"])
    return result


def failure(code: str, message: str) -> Refused:
    return Refused("failed", [{"code": code, "message": _text(message)}])


def fault_of(error: ToolError, default_code: str) -> dict[str, Any]:
    try:
        accepted = json.loads(encode(error.accepted[:_MAX_ACCEPTED]))
    except (TypeError, ValueError):
        accepted = [_text(value) for value in error.accepted[:_MAX_ACCEPTED]]
    texts = {"code": error.code or default_code, "message": error.message, "field": error.field or ""}
    return {"accepted": accepted, **{key: _text(value) for key, value in texts.items()}}


def _text(value: object) -> str:
    """Short enough for a frame's header, and without the lone surrogates that JSON cannot carry."""
    return str(value)[:_MAX_TEXT].encode(errors="replace").decode()


def _refusal(error: BaseException) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, ToolError):
        return Refused("failed", [fault_of(error, "tool_error")], bool(error.retryable))
    grouped = getattr(error, "exceptions", None)  # As asyncio.TaskGroup raises them.
    if isinstance(grouped, tuple) and grouped and all(isinstance(each, ToolError) for each in grouped):
        return _refusal(grouped[0])
    code = _limit_behind(error)
    if not code:
        sys.__excepthook__(type(error), error, error.__traceback__)
    return failure(code or "tool_crashed", f"{place_of(error)}{type(error).__name__}: {error}")


def _limit_behind(error: BaseException) -> str:
    """The kernel refuses some things before a sample can see them."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return "memory_limit"
    if number == errno.EAGAIN or error.args == ("can't start new thread",):
        code, _ = _steps(error)[-1]
        return "process_limit" if _STARTS_A_TASK.intersection(code.co_names) else ""
    return "scratch_limit" if number == errno.ENOSPC else ""


def place_of(error: BaseException) -> str:
    """The last line of the workspace's own code that the error passed through."""
    places = [(code.co_filename, line) for code, line in _steps(error)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 1))
    own = [f"tools{name[len(CODE) :]}:{line}: " for name, line in places if name.startswith(CODE)]
    return own[-1] if own else ""


def _steps(error: BaseException) -> list[tuple[CodeType, int]]:
    steps, step = [], error.__traceback__
    while step:
        steps.append((step.tb_frame.f_code, step.tb_lineno))
        step = step.tb_next
    return steps


def reseed() -> None:
    """Generators that a fork does not reseed would give every call the same numbers."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "_ssl" in sys.modules:  # OpenSSL notices a fork by its PID, which here does not change.
        sys.modules["_ssl"].RAND_add(os.urandom(32), 32)


def rehearse() -> None:
    """A first write to a page copies it. Going through a call's motions does that before one is waiting."""
    request = json.loads(_REHEARSAL.decode())
    encode([Context(request["call"], ask_host).roles, request])
    flush_prints()


def flush_prints() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):  # The tool has closed or replaced it.
            continue
