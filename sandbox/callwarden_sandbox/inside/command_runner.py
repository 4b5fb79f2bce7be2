"""Runs a program without a shell: arguments as JSON on its standard input, the result on its output."""

from __future__ import annotations

import json
import os
import select
import shutil
import subprocess
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode

_EXIT_CHECK_SECONDS = 0.02


def load(settings: dict[str, Any]) -> worker.Runner:
    return _handle


def _handle(request: dict[str, Any], body: bytes) -> bytes:
    if request["do"] == "describe":
        return encode([_obstacle(command) for command in request["commands"]])
    # A file, so that neither side can block the other. It stays open: closing it would free a page,
    # and scratch that the command had filled would no longer look full.
    arguments = os.open("/tmp", os.O_TMPFILE | os.O_RDWR, 0o600)
    with open(arguments, "wb", closefd=False) as file:
        file.write(body)
        file.seek(0)
    process = subprocess.Popen(request["command"], stdin=arguments, stdout=subprocess.PIPE)
    text = _output(process, request["max_bytes"]).decode(errors="replace")
    if status := process.wait():
        ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise worker.failure("command_failed", f"{os.path.basename(request['command'][0])} {ending}.")
    return text.encode() if _is_json_container(text) else encode(text)


def _output(process: subprocess.Popen[bytes], max_bytes: int) -> bytearray:
    """Reads until the program has exited. A child that it left behind may keep the pipe open for ever."""
    assert process.stdout
    output, exited = bytearray(), False
    while len(output) <= max_bytes:
        if select.select([process.stdout], [], [], 0 if exited else _EXIT_CHECK_SECONDS)[0]:
            part = os.read(process.stdout.fileno(), 1 << 16)
            if not part:
                return output
            output += part
        elif exited:
            return output
        else:
            exited = process.poll() is not None
    raise worker.failure("output_limit", "")


def _obstacle(command: list[str]) -> str:
    """Why the command cannot start, and what to do about it; empty if it can."""
    for word in command:
        if word.startswith(worker.CODE) and not os.path.exists(word):
            return f"there is no {_shown(word)}. Add the file, or correct the command"
    program = shutil.which(command[0])
    if not program and command[0].startswith(worker.CODE):
        return f"{_shown(command[0])} is not executable. Run: chmod +x {_shown(command[0])}"
    if not program:
        return (
            f"the jail has no program {command[0]!r}. It has /usr/bin, /usr/local/bin, and the executable "
            "files in tools/ as ./name. Give the program and each argument as separate items of the list"
        )
    if not program.startswith(worker.CODE):
        return ""
    with open(program, "rb") as file:
        first = file.readline(256).decode(errors="replace")
    if first.startswith("\x7fELF"):
        return ""
    if first.endswith("\r\n"):
        return f"{_shown(program)} has Windows line endings. Save it with LF"
    if not (first.startswith("#!") and any(map(os.path.exists, first[2:].split()[:1]))):
        return f"{_shown(program)} must begin with a line such as #!/bin/sh or #!/usr/bin/env python3"
    return ""


def _shown(path: str) -> str:
    return f"tools{path.removeprefix(worker.CODE)}"


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(json.loads(text), (dict, list))
    except ValueError:
        return False
