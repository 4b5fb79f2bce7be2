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
from callwarden_sandbox.authoring.tools import Tool
from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode
from callwarden_sandbox.inside.signature import Signature

_COROUTINE_FLAG = 0x80


def load(settings: dict[str, Any]) -> worker.Runner:
    """Without `preload`, each worker imports the module for itself: slower, but nothing is shared."""
    sys.path.append(worker.CODE)
    if settings["preload"]:
        for name, declared in tools_of(import_module(settings["module"])).items():
            _signature(settings["module"], name)
            if any(f.__code__.co_flags & _COROUTINE_FLAG for f in (declared.function, *declared.rules)):
                import asyncio  # noqa: F401
    if settings["queries"]:
        import callwarden_sandbox.sql.decoding  # noqa: F401
    return functools.partial(_handle, settings["module"])


@functools.cache
def import_module(name: str) -> types.ModuleType:
    """Loads by path, so that a file may be called email.py without hiding, or being hidden by, a library."""
    module = types.ModuleType(f"tools_{name}")
    module.__file__ = f"{worker.CODE}/{name}.py"
    sys.modules[module.__name__] = module
    with open(module.__file__, "rb") as source:
        code = compile(source.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def tools_of(module: types.ModuleType) -> dict[str, Tool[..., Any]]:
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, Tool) and value.function.__module__ == module.__name__
    }


@functools.cache
def _signature(module: str, name: str) -> Signature:
    return Signature(getattr(import_module(module), name).function)


def _handle(module: str, request: dict[str, Any], body: bytes) -> bytes:
    if request["do"] == "describe":
        from callwarden_sandbox.inside.describe import describe

        return encode(describe(module, request["rules"]))
    context = Context(request["call"], worker.ask_host)
    if request["do"] == "rules":
        rules = [getattr(import_module(module), name) for name in request["rules"]]
        _apply_rules(rules, json.loads(body), context)
        return body
    signature = _signature(module, request["function"])
    arguments = _converted(signature, body)
    if request["do"] == "prepare":
        _apply_rules(getattr(import_module(module), request["function"]).rules, arguments, context)
        return encode(_as_validated(signature, json.loads(body), arguments))
    if signature.context:
        arguments[signature.context] = context
    return encode(_finish(signature.function(**arguments)))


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


def _as_validated(signature: Signature, given: dict[str, Any], converted: dict[str, Any]) -> dict[str, Any]:
    """Writes back what validators and default factories made, so that policy judges what the tool gets.

    A value whose JSON form does not read back the same, such as a SecretStr, stays as it was given.
    """
    for name, value in converted.items():
        try:
            candidate = {**given, name: json.loads(encode(value))}
            if candidate != given and signature.convert(encode(candidate))[name] == value:
                given = candidate
        except (TypeError, ValueError, ToolError):
            continue
    return given


def _apply_rules(rules: list[Callable[..., object]], arguments: dict[str, Any], context: Context) -> None:
    errors = []
    for rule in rules:
        values = {
            name: context if is_context else arguments.get(name)
            for name, is_context in rule_parameters(rule).items()
        }
        try:
            if _finish(rule(**values)) is False:
                raise ToolError((rule.__doc__ or f"The rule {rule.__name__} is not met.").strip())
        except worker.HostError:
            raise  # The rule could not be judged, which is not the model's fault.
        except ToolError as error:
            errors.append(error)
    if errors:
        faults = [worker.fault_of(error, "business_rule") for error in errors]
        raise worker.Refused("invalid", faults, all(error.retryable for error in errors))


def rule_parameters(rule: Callable[..., object]) -> dict[str, bool]:
    """Each parameter's name, and whether it asks for the Context."""
    while hasattr(rule, "__wrapped__"):
        rule = rule.__wrapped__
    code, hints = rule.__code__, rule.__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: hints.get(name) in (Context, "Context") for name in names}


def _finish(result: Any) -> Any:
    if isinstance(result, types.CoroutineType):
        import asyncio

        return asyncio.run(result)
    return result
