"""What a bundle must pass before it is used: compiling, the input schema, our own checks, and its tests."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from callwarden_policy.errors import SetupError, did_you_mean, nearest
from callwarden_policy.opa import silent_rules
from callwarden_policy.opa.bundle import Bundle, shown_path

_SECONDS = 120
_V0_HINT = " This is Rego v0 syntax; convert it with: opa fmt --v0-v1 --write rego/"


def input_schema(arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((Path(__file__).parent / "input.schema.json").read_bytes())
    if arguments is not None:
        schema["properties"]["arguments"] = arguments
    return schema


def check(opa: Path, bundle: Bundle, arguments: Mapping[str, Any] | None) -> int:
    """Raises SetupError with each fault's file and line; returns how many tests passed.

    `arguments` is a schema of every parameter that any tool takes.
    """
    if not bundle.workspace_modules:
        return 0
    schema = input_schema(arguments)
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
            compiled = run("check", ".", "--schema", "../input.json")
            _fail([_compile_fault(error) for error in compiled.get("errors", [])])
            modules = {
                name: run("parse", name, "--json-include", "locations")
                for name in bundle.files
                if name.endswith(".rego")
            }
            _fail(silent_rules.find(bundle, modules, schema))
            results = run("test", "--bundle", ".") or []
        except subprocess.TimeoutExpired:
            raise SetupError(f"rego/: the checks took more than {_SECONDS} s") from None
    failed = [test for test in results if test.get("fail") or test.get("error")]
    _fail([f"{_place(test['location'])}: the test {test['name']} fails" for test in failed])
    return sum(not test.get("skip") for test in results)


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
        if message.startswith("undefined ref: input.arguments"):
            message += " No tool has that parameter."
    return f"{_place(error['location'])}: {message}" if "location" in error else f"rego/: {message}"
