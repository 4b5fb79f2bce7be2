"""Keeps one caller's stdio MCP server. Between requests, every process of the server is stopped."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.mcp.client import Client
from callwarden_sandbox.mcp.results import encoded
from callwarden_sandbox.mcp.stdio import Process


def load(settings: dict[str, Any]) -> worker.Runner:
    return _Keeper().handle


class _Keeper:
    def handle(self, order: dict[str, Any], body: bytes) -> bytes:
        if order["do"] == "connect":
            self._process = Process(order["command"], order["env"])
            self._client = Client(self._process)
        self._process.max_bytes = order["max_bytes"]
        _signal_all(signal.SIGCONT)
        try:
            return self._do(order, body)
        finally:
            _signal_all(signal.SIGSTOP)
            with contextlib.suppress(ChildProcessError):  # As PID 1, it inherits the server's orphans.
                while os.waitpid(-1, os.WNOHANG)[0]:
                    continue
            self._client.pass_on_changes()

    def _do(self, order: dict[str, Any], body: bytes) -> bytes:
        if order["do"] == "connect":
            # Some older servers exit, or stay silent, when anything comes before `initialize`.
            self._client.connect(stateless_first=False)
            return encoded([self._process.revision, ""])
        for message in self._process.unread():
            if isinstance(message, dict):
                self._client.hear(message)
        if order["do"] == "list":
            self._client.tools_changed = False
            return encoded(self._client.tools())
        if self._client.tools_changed and not order["just_listed"]:
            raise worker.failure("tools_changed", "The server's tools keep changing. Try again.")
        return self._client.call(order["tool"], json.loads(body))


def _signal_all(number: int) -> None:
    """From PID 1, this reaches every other process of the worker's own PID namespace, and no fork escapes it."""
    assert os.getpid() == 1
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)
