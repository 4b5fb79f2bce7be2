"""Runs a program without a shell: arguments as JSON on its standard input, the result on its output."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode


def load(settings: dict[str, Any]) -> worker.Runner:
    return _handle


def _handle(request: dict[str, Any], body: bytes) -> bytes:
    if request["do"] == "describe":
        return encode([program for program in request["programs"] if not shutil.which(program)])
    with open("/tmp/.arguments", "w+b") as arguments:  # A file, so that neither side can block the other.
        os.unlink(arguments.name)
        arguments.write(body)
        arguments.seek(0)
        process = subprocess.Popen(request["command"], stdin=arguments, stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read(request["max_bytes"] + 1)
    if len(output) > request["max_bytes"]:
        raise worker.Refused("failed", [{"code": "output_limit", "message": ""}])
    if process.wait():
        message = f"{os.path.basename(request['command'][0])} exited with status {process.returncode}."
        raise worker.Refused("failed", [{"code": "command_failed", "message": message}])
    text = output.decode(errors="replace")
    return output if _is_json_container(text) else encode(text)


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(json.loads(text), (dict, list))
    except ValueError:
        return False
