"""Reads the declarations and schemas of a module's tools. It imports their code, so it runs jailed."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

from callwarden_sandbox.authoring.tools import Tool
from callwarden_sandbox.inside import python_runner, worker
from callwarden_sandbox.inside.signature import Signature

try:
    import docstring_parser
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema
except ImportError as missing:
    raise ImportError(f"install pydantic 2 in this file's virtual environment ({missing})") from missing

_RUNS_CODE = {
    "choices",
    "default_factory",
    "function",
    "post_init",
    "strip_whitespace",
    "to_lower",
    "to_upper",
}


class _ForModels(GenerateJsonSchema):
    """Titles only cost tokens, and a misspelt field must be reported rather than dropped."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        target = self.resolve_ref_schema(generated) if self._is_defined(generated) else generated
        if self.mode == "validation" and "properties" in target:
            target.setdefault("additionalProperties", False)
        return generated

    def _is_defined(self, generated: dict[str, Any]) -> bool:
        return self.json_to_defs_refs.get(generated.get("$ref", "")) in self.definitions


def describe(module_name: str, rule_names: list[str]) -> dict[str, Any]:
    before = _footprint()
    module = python_runner.import_module(module_name)
    return {
        "forkable": _footprint() == before,
        "tools": [_describe(name, found) for name, found in python_runner.tools_of(module).items()],
        "rules": {name: _wanted_arguments(getattr(module, name)) for name in rule_names},
    }


def _footprint() -> list[Any]:
    """Threads, processes, open files, scratch files and shared memory: what workers must not inherit."""
    with open("/proc/self/maps") as maps:
        shared = [line for line in maps if " rw-s " in line]
    folders = ("/proc/self/task", "/proc/self/fd", "/tmp")
    return [shared, [name for name in os.listdir("/proc") if name.isdigit()], *map(os.listdir, folders)]


def _describe(attribute: str, declared: Tool[..., Any]) -> dict[str, Any]:
    function = declared.function
    line = inspect.unwrap(function).__code__.co_firstlineno
    try:
        signature = Signature(function)
        adapter = signature.adapter()
        parameters = adapter.json_schema(schema_generator=_ForModels)
        output = TypeAdapter(signature.returns).json_schema(mode="serialization", schema_generator=_ForModels)
        for rule in declared.rules:
            for name in set(_wanted_arguments(rule)) - set(signature.hints):
                raise TypeError(f"the rule {rule.__name__} asks for {name!r}, which is not a parameter")
    except Exception as error:
        place = f"tools/{os.path.basename(inspect.getfile(inspect.unwrap(function)))}:{line}"
        raise worker.Refused("failed", [{"code": "bad_tool", "message": f"{place}: {error}"}]) from error

    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    for documented in docstring.params:
        if documented.description and documented.arg_name in parameters["properties"]:
            parameters["properties"][documented.arg_name].setdefault("description", documented.description)
    return {
        "function": attribute,
        "line": line,
        "prepares": bool(declared.rules) or (not signature.plain and any(_validators(adapter.core_schema))),
        "declaration": {
            "name": function.__name__,
            "description": (docstring.description or "").strip(),
            "parameters": parameters,
            "output": output or None,
            **declared.declaration,
        },
    }


def _wanted_arguments(rule: Callable[..., object]) -> list[str]:
    return [name for name, is_context in python_runner.rule_parameters(rule).items() if not is_context]


def _validators(schema: Any) -> Iterator[str]:
    """The places where pydantic would refuse or change a value in ways that JSON Schema cannot state."""
    if isinstance(schema, dict):
        if schema.get("type") != "call":
            yield from (key for key in schema if str(key).removeprefix("str_") in _RUNS_CODE and schema[key])
        schema = [value for key, value in schema.items() if key not in ("metadata", "serialization")]
    if isinstance(schema, (list, tuple)):
        for member in schema:
            yield from _validators(member)
