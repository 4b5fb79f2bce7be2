"""Runs `callwarden serve` as a child process, on free loopback ports."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from callwarden_policy.errors import SetupError


class Launched(NamedTuple):
    process: subprocess.Popen[str]
    grpc: str
    http: str


@contextlib.contextmanager
def launched(workspace: Path, **popen_options: Any) -> Iterator[Launched]:
    free = "127.0.0.1:0"
    command = [
        sys.executable,
        "-m",
        "callwarden",
        "serve",
        "-w",
        str(workspace),
        "--grpc",
        free,
        "--http",
        free,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            assert process.stdout
            addresses = re.findall(r"127\.0\.0\.1:\d+", process.stdout.readline())
            if not addresses:
                raise SetupError("The service did not start.")
            yield Launched(process, *addresses)
        finally:
            process.terminate()
