"""A server that is the worker's child, with a message on each line of its input and output."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.mcp.client import Message, parsed
from callwarden_sandbox.mcp.results import encoded

VENV_PROGRAMS, PACKAGES, NODE = "/opt/venv/bin", "/opt/packages", "/opt/node"
_PATH = ("/opt/bin", VENV_PROGRAMS, f"{PACKAGES}/node_modules/.bin", f"{PACKAGES}/bin", f"{NODE}/bin")
_EXIT_CHECK_SECONDS = 0.1


class Process:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.revision, self.max_bytes = "", 0
        environment = {**os.environ, "PATH": ":".join([*_PATH, os.environ["PATH"]]), **environment}
        try:
            self._process = subprocess.Popen(
                _resolved(command, environment["PATH"]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
            )
        except OSError as error:
            message = f"The server's command cannot start: {error}. Tell the operator."
            raise worker.failure("upstream_broken", message) from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._input, False)
        self._received, self._searched = bytearray(), 0

    def request(self, message: Message) -> Iterator[Any]:
        self.tell(message)
        while True:
            yield from self._messages()
            self._wait([], _EXIT_CHECK_SECONDS)

    def tell(self, message: Message) -> None:
        """It reads meanwhile, since a server that is blocked in writing would never take the rest."""
        rest = memoryview(encoded(message) + b"\n")
        while True:
            try:
                with contextlib.suppress(BlockingIOError):
                    rest = rest[os.write(self._input, rest) :]
            except BrokenPipeError:
                raise self._ended() from None
            if not rest:
                return
            self._wait([self._input], _EXIT_CHECK_SECONDS)

    def unread(self) -> Iterator[Any]:
        """What it said after its last answer."""
        self._wait([], 0)
        return self._messages()

    def _wait(self, to_write: list[int], seconds: float) -> None:
        if select.select([self._output], to_write, [], seconds)[0]:
            if not (part := os.read(self._output, 1 << 16)):
                raise self._ended()
            self._received += part
            if len(self._received) > self.max_bytes:
                raise worker.failure("output_limit", "")
        elif self._process.poll() is not None:  # A child that it left behind keeps the pipe open.
            raise self._ended()

    def _messages(self) -> Iterator[Any]:
        while (end := self._received.find(b"\n", self._searched)) >= 0:
            line, self._searched = bytes(self._received[:end]), 0
            del self._received[: end + 1]
            if line.lstrip().startswith((b"{", b"[{")) and b'"jsonrpc"' in line:
                yield parsed(line)
            elif line.strip():  # Many servers log to the wrong stream.
                print(line.decode(errors="replace"))
        self._searched = len(self._received)

    def _ended(self) -> worker.Refused:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_CHECK_SECONDS)
        status = self._process.returncode
        ending = "closed its pipes" if status is None else f"exited with status {status}"
        return worker.failure("tool_died", f"The server {ending} without answering.")


def _resolved(command: list[str], path: str) -> list[str]:
    program = shutil.which(command[0], path=path)
    if not program:
        raise OSError(f"the jail has no program {command[0]!r}, in its venv, its packages or /usr")
    if program.startswith(VENV_PROGRAMS):
        with open(program, "rb") as file:
            start = file.read(1024)
        if start.startswith(b"#!") and b"python" in start:  # It names Python by its path on the host.
            return [shutil.which("python", path=path) or "python", program, *command[1:]]
    return [program, *command[1:]]
