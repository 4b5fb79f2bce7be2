"""What a bundle must pass before it is used: compiling, the input schema, our own checks, and its tests."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from callwarden_policy.errors import SetupError, did_you_mean, nearest
from callwarden_policy.opa import silent_rules, tool_rules
from callwarden_policy.opa.bundle import Bundle, is_test, shown_path

_SECONDS = 120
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
    schema = input_schema(tools.arguments if tools else None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "bundle")
        bundle.write(folder)
        Path(scratch, "input.json").write_text(json.dumps(schema))

        def run(*words: str) -> Any:
            done = subprocess.run(
                [opa, *words, "--format", "json"],
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=_SECONDS,
            )
            try:
                return json.loads(done.stdout or done.stderr or "{}")
            except ValueError:
                raise SetupError(f"rego/: {(done.stderr or done.stdout).strip()}") from None

        try:
            errors = run("check", ".", "--schema", "../input.json", "--max-errors", "-1").get("errors", [])
            _fail([_compile_fault(error) for error in errors if not _is_about_arguments(error)])
            modules = {
                name: run("parse", name, "--json-include", "locations")
                for name in bundle.files
                if name.endswith(".rego")
            }
            own = {name: modules[name] for name in bundle.workspace_modules if not is_test(name)}
            found = tool_rules.examine(own, tools.parameters) if tools else tool_rules.Findings()
            _fail(
                [
                    _compile_fault(error)
                    for error in errors
                    if _place(error["location"]) not in found.idle_places
                ]
            )
            _fail(found.faults + silent_rules.find(bundle, modules, schema))
            results = run("test", "--bundle", ".") or []
        except subprocess.TimeoutExpired:
            raise SetupError(f"rego/: the checks took more than {_SECONDS} s") from None
    failed = [test for test in results if test.get("fail") or test.get("error")]
    _fail([f"{_place(test['location'])}: the test {test['name']} fails" for test in failed])
    return found.warnings


def _is_about_arguments(error: Mapping[str, Any]) -> bool:
    return bool(error["message"].startswith("undefined ref: input.arguments"))


def _fail(faults: list[str]) -> None:
    if faults:
        raise SetupError("\n".join(dict.fromkeys(faults)))


def _place(location: Mapping[str, Any]) -> str:
    return f"{shown_path(location['file'])}:{location['row']}"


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
    return f"{_place(error['location'])}: {message}" if "location" in error else f"rego/: {message}"
