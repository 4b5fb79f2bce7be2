"""Runs the Python tools and business rules of one module."""

from __future__ import annotations

import functools
import json
import sys
import types
from collections.abc import Callable
from typing import Any

from callwarden_sandbox.authoring.context import Context
from callwarden_sandbox.authoring.errors import ToolError
from callwarden_sandbox.inside import lookups, worker
from callwarden_sandbox.inside.encoding import encode
from callwarden_sandbox.inside.rewriting import as_validated
from callwarden_sandbox.inside.signature import Signature, is_context, original
from callwarden_sandbox.inside.tools import import_file, tools_of

_KEYWORDS_FLAG, _COROUTINE_FLAG = 0x08, 0x80


def load(settings: dict[str, Any]) -> worker.Runner:
    """Without `preload`, each worker imports the module for itself: slower, but nothing is shared."""
    sys.path.append(worker.CODE)
    if settings["preload"]:
        for name, declared in tools_of(import_file(settings["module"])).items():
            _signature(settings["module"], name)
            if any(
                original(f).__code__.co_flags & _COROUTINE_FLAG for f in (declared.function, *declared.rules)
            ):
                import asyncio  # noqa: F401
    if settings["queries"]:
        import callwarden_sandbox.sql.decoding  # noqa: F401
    return functools.partial(_handle, settings["module"])


@functools.cache
def _signature(module: str, name: str) -> Signature:
    return Signature(getattr(import_file(module), name).function)


def _handle(module: str, request: dict[str, Any], body: bytes) -> bytes:
    if request["do"] == "describe":
        from callwarden_sandbox.inside.describe import describe

        return encode(describe(module, request["rules"]))
    lookups.explain_failures()
    context = Context(request["call"], worker.ask_host)
    if request["do"] == "rules":
        rules = [getattr(import_file(module), name) for name in request["rules"]]
        _apply_rules(rules, json.loads(body), context)
        return body
    signature = _signature(module, request["function"])
    arguments = _converted(signature, body)
    if request["do"] == "prepare":
        _apply_rules(getattr(import_file(module), request["function"]).rules, arguments, context)
        return encode(as_validated(signature, json.loads(body), arguments))
    if signature.context:
        arguments[signature.context] = context
    result = _finish(signature.function(**arguments))
    try:
        return encode(result)
    except (TypeError, ValueError, RecursionError) as error:
        message = f"The tool ran, but what it returned has no JSON form. Tell its author. {error}"
        raise worker.failure("invalid_output", message) from error


def _converted(signature: Signature, body: bytes) -> dict[str, Any]:
    try:
        return signature.convert(body)
    except ToolError as error:
        raise worker.Refused("invalid", [worker.fault_of(error, "business_rule")]) from error
    except ValueError as error:  # pydantic's ValidationError, caught without importing it.
        faults = []
        for detail in error.errors():  # type: ignore[attr-defined]
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])[1:]
            faults.append({"code": "invalid_value", "message": f"{path}: {detail['msg']}.", "field": path})
        raise worker.Refused("invalid", faults) from error


def _apply_rules(rules: list[Callable[..., object]], arguments: dict[str, Any], context: Context) -> None:
    errors = []
    for rule in rules:
        try:
            _judge(rule, _finish(rule(**_arguments_for(rule, arguments, context))))
        except worker.HostError:
            raise  # The rule could not be judged, which is not the model's fault.
        except ToolError as error:
            errors.append(error)
    if errors:
        faults = [worker.fault_of(error, "business_rule") for error in errors]
        raise worker.Refused("invalid", faults, all(error.retryable for error in errors))


def _arguments_for(
    rule: Callable[..., object], arguments: dict[str, Any], context: Context
) -> dict[str, Any]:
    """An argument that was left out is the rule's own default, or else None."""
    written, wanted = original(rule), rule_parameters(rule)
    positional = written.__code__.co_varnames[: written.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(written.__defaults__ or ()), strict=False))
    known = {**defaults, **(written.__kwdefaults__ or {}), **arguments}
    values = {name: context if wants_context else known.get(name) for name, wants_context in wanted.items()}
    return {**arguments, **values} if written.__code__.co_flags & _KEYWORDS_FLAG else values


def _judge(rule: Callable[..., object], verdict: Any) -> None:
    """Anything but None or a truth value may have been meant as a refusal, so it must not pass."""
    if verdict is None:
        return
    if type(verdict).__name__ not in ("bool", "bool_"):  # numpy has its own.
        raise worker.failure(
            "tool_crashed",
            f"The rule {rule.__name__} returned a {type(verdict).__name__}. A rule returns None, True or False, "
            "or raises ToolError. Tell the tool's author.",
        )
    if not verdict:
        raise ToolError((rule.__doc__ or f"The rule {rule.__name__} is not met.").strip())


def rule_parameters(rule: Callable[..., object]) -> dict[str, bool]:
    """Each parameter's name, and whether it asks for the Context."""
    code, hints = original(rule).__code__, original(rule).__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: is_context(hints.get(name)) for name in names}


def _finish(result: Any) -> Any:
    if isinstance(result, types.CoroutineType):
        import asyncio

        return asyncio.run(result)
    return result
