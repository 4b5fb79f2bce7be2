"""What a bundle must pass before it is used: compiling, the input schema, our own checks, and its tests."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.error import YAMLError

from callwarden_policy.errors import SetupError, did_you_mean, nearest
from callwarden_policy.opa import misread_rules, silent_rules, tool_rules
from callwarden_policy.opa.bundle import Bundle, is_test, place_of
from callwarden_policy.opa.command import Command, on_copy
from callwarden_policy.opa.rule_tests import run_tests
from callwarden_policy.opa.syntax import Node

_V0_HINT = " This is Rego v0 syntax; convert it with: opa fmt --v0-v1 --write rego/"


def input_schema(arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((Path(__file__).parent / "input.schema.json").read_bytes())
    if arguments is not None:
        schema["properties"]["arguments"] = arguments
    return schema


class Tools(NamedTuple):
    """What rules may name."""

    arguments: Mapping[str, Any]
    """A schema of every parameter that any tool takes."""
    parameters: Mapping[str, frozenset[str]]


def check(opa: Path, bundle: Bundle, tools: Tools | None) -> list[str]:
    """Raises SetupError with each fault's file and line. Returns what is only suspect."""
    if not bundle.workspace_modules:
        return []
    with on_copy(opa, bundle) as command:
        warnings = check_rules(command, bundle, tools)
        failed = [test for test in run_tests(command) if test.outcome in ("fail", "error")]
    _fail([f"{test.place}: the test {test.name} fails" for test in failed])
    return warnings


def check_rules(
    command: Command, bundle: Bundle, tools: Tools | None, modules: Mapping[str, Node] | None = None
) -> list[str]:
    """The checks that evaluate nothing."""
    schema = input_schema(tools.arguments if tools else None)
    options = ("--schema", command.beside("input.json", json.dumps(schema).encode()), "--max-errors", "-1")
    errors = command.json("check", ".", *options).get("errors", [])
    fail_on(error for error in errors if not _is_about_arguments(error))
    modules = modules or command.modules()
    own = {name: modules[name] for name in bundle.workspace_modules if not is_test(name)}
    found = tool_rules.examine(own, tools.parameters) if tools else tool_rules.Findings()
    fail_on(error for error in errors if place_of(error["location"]) not in found.idle_places)
    fail_on(command.json("check", "--bundle", ".").get("errors", ()))  # Only this reads the data files.
    try:
        silent = silent_rules.find(bundle, modules, schema)
    except (YAMLError, ValueError) as error:
        raise SetupError(f"rego/: a data file cannot be read: {error}") from None
    _fail(found.faults + silent + misread_rules.find(own))
    return found.warnings


def fail_on(errors: Iterable[Mapping[str, Any]]) -> None:
    """Raises SetupError if the compiler reported any."""
    _fail([_compile_fault(error) for error in errors])


def _is_about_arguments(error: Mapping[str, Any]) -> bool:
    return bool(error["message"].startswith("undefined ref: input.arguments"))


def _fail(faults: list[str]) -> None:
    if faults:
        raise SetupError("\n".join(dict.fromkeys(faults)))


def _compile_fault(error: Mapping[str, Any]) -> str:
    message = error["message"]
    details = error.get("details") or {}
    if "keyword is required before rule body" in message or "keyword is required for partial set" in message:
        message += "." + _V0_HINT
    elif isinstance(details.get("oneOf"), list):
        wrong = str(details["ref"][details["pos"]]["value"])
        message += "." + did_you_mean(nearest(wrong, map(str, details["oneOf"])))
        if _is_about_arguments(error):
            message += " No tool has that parameter."
    return f"{place_of(error['location'])}: {message}" if "location" in error else f"rego/: {message}"
