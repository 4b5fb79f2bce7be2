"""Reads the declarations and schemas of a module's tools. It imports their code, so it runs jailed."""

from __future__ import annotations

import gc
import inspect
import re
import types
from collections.abc import Callable
from typing import Any

import docstring_parser

from callwarden_sandbox.authoring.tools import Tool
from callwarden_sandbox.inside import schemas, worker
from callwarden_sandbox.inside.footprint import footprint
from callwarden_sandbox.inside.python_runner import rule_parameters
from callwarden_sandbox.inside.signature import Signature, original
from callwarden_sandbox.inside.tools import import_file, tools_elsewhere, tools_of

_ADVICE = {
    r"^ModuleNotFoundError": "Install it in a virtual environment, and name that as `venv` in callwarden.yaml.",
    r"^FileNotFoundError": "Keep the file in tools/, and open it as Path(__file__).parent / name.",
    r"^SystemExit": 'Put what runs as a script under `if __name__ == "__main__":`.',
    r"^TypeError: tool\(\) (takes|missing)": 'Write @tool(risk="read"), or "low", "high" or "critical".',
    r"^NameError": "Define or import it when the file runs, not only under TYPE_CHECKING.",
    r"^Pydantic(SchemaGeneration|InvalidForJsonSchema)": (
        "A model can only send JSON: use a JSON type, a date, an enum, a dataclass or a pydantic model."
    ),
}


def describe(module_name: str, rule_names: list[str]) -> dict[str, Any]:
    before = footprint()
    try:
        module = import_file(module_name)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise _load_error(worker.place_of(error), error) from error
    forkable, tools = footprint() == before, tools_of(module)
    for stray in _strays(module, {*tools.values(), *tools_elsewhere(module)}):
        message = "@tool must be the topmost decorator of a function at the top level of the file."
        raise worker.failure("bad_tool", _place(stray, module) + message)
    functions = {name: value for name, value in vars(module).items() if _is_function(value)}
    return {
        "forkable": forkable,
        "tools": [_describe(name, found, module) for name, found in tools.items()],
        "rules": {name: _wanted_arguments(functions[name]) for name in rule_names if name in functions},
        "functions": list(functions),
    }


def _strays(module: types.ModuleType, known: set[Tool[..., Any]]) -> list[Tool[..., Any]]:
    """Tools that were declared where nothing can reach them, and would otherwise vanish without a word."""
    gc.collect()
    others = [each for each in gc.get_objects() if type(each) is Tool and each not in known]
    return [each for each in others if getattr(each.function, "__module__", "") == module.__name__]


def _describe(attribute: str, declared: Tool[..., Any], module: types.ModuleType) -> dict[str, Any]:
    function, place = declared.function, _place(declared, module)
    try:
        if not all(map(_is_function, (function, *declared.rules))):
            raise TypeError("a tool or a rule must be a function. Write one with def that calls this object")
        signature = Signature(function)
        adapter = signature.adapter()
        parameters, output = schemas.input_schema(adapter), schemas.output_schema(signature.returns)
        for rule in declared.rules:
            for name in set(_wanted_arguments(rule)) - set(signature.hints):
                raise TypeError(f"the rule {rule.__name__} asks for {name!r}, which is not a parameter")
    except Exception as error:
        raise _load_error(place, error) from error

    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    for documented in docstring.params:
        if documented.description and documented.arg_name in signature.keys:
            shape = parameters["properties"][signature.keys[documented.arg_name]]
            shape.setdefault("description", documented.description)
    return {
        "function": attribute,
        "line": _line(declared, module),
        "prepares": bool(declared.rules) or (not signature.plain and schemas.needs_pydantic(adapter)),
        "declaration": {
            "name": function.__name__,
            "description": (docstring.description or "").strip(),
            "parameters": parameters,
            "output": output,
            **declared.declaration,
        },
    }


def _is_function(value: Any) -> bool:
    return isinstance(value, Callable) and inspect.isfunction(original(value))  # type: ignore[arg-type]


def _wanted_arguments(rule: Callable[..., object]) -> list[str]:
    return [name for name, is_context in rule_parameters(rule).items() if not is_context]


def _line(declared: Tool[..., Any], module: types.ModuleType) -> int:
    code = getattr(original(declared.function), "__code__", None)
    return int(code.co_firstlineno) if code and code.co_filename == module.__file__ else 1


def _place(declared: Tool[..., Any], module: types.ModuleType) -> str:
    return f"tools{str(module.__file__).removeprefix(worker.CODE)}:{_line(declared, module)}: "


def _load_error(place: str, error: BaseException) -> worker.Refused:
    """pydantic's own advice, to allow arbitrary types, does not apply to a tool."""
    text = f"{type(error).__name__}: {error}".partition(". Set `arbitrary_types_allowed")[0]
    advice = next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, text)), "")
    return worker.failure("bad_tool", f"{place}{text.rstrip('.')}. {advice}".strip())
