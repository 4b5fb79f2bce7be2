"""Runs the `opa` command on a copy of a bundle, within bounds on time and memory."""

import contextlib
import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.syntax import Node

SECONDS = 120
_MEMORY_BYTES = 2 << 30
_OUTPUT_BYTES = 256 << 20


def limit(pid: int, kind: int, most: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # It has ended, or has a lower one.
        resource.prlimit(pid, kind, (most, most))


class Command:
    def __init__(self, opa: Path, bundle: Bundle, folder: Path, seconds: float) -> None:
        self._opa, self._bundle, self.folder = opa, bundle, folder
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def beside(self, name: str, content: bytes) -> str:
        """Writes a file outside the bundle, and gives its path as an option needs it."""
        (self.folder.parent / name).write_bytes(content)
        return f"../{name}"

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            with subprocess.Popen(
                [self._opa, *words], cwd=self.folder, stdout=output, stderr=errors
            ) as process:
                limit(process.pid, resource.RLIMIT_DATA, _MEMORY_BYTES)
                limit(process.pid, resource.RLIMIT_FSIZE, _OUTPUT_BYTES)
                try:
                    process.wait(self._deadline - time.monotonic())
                except subprocess.TimeoutExpired:
                    process.kill()
                    raise SetupError(f"rego/: the checks took more than {self._seconds:g} s") from None
            if max(output.tell(), errors.tell()) >= _OUTPUT_BYTES:
                raise SetupError("rego/: a file is too large to check. Move long lists to a data.json.")
            output.seek(0)
            errors.seek(0)
            return subprocess.CompletedProcess(words, process.returncode, output.read(), errors.read())

    def json(self, verb: str, *words: str) -> Any:
        done = self.run(verb, "--format", "json", *words)
        if done.returncode and not (done.stdout or done.stderr):
            raise SetupError(f"rego/: `opa {verb}` ended with {done.returncode}, and gave no reason")
        try:
            return json.loads(done.stdout or done.stderr or "{}")
        except ValueError:
            raise SetupError(f"rego/: {(done.stderr or done.stdout).strip()[:2000]}") from None

    def modules(self) -> dict[str, Node]:
        """The syntax tree of each Rego file; one that does not parse has only `errors`."""
        return {
            name: self.json("parse", "--json-include", "locations", "--", name)
            for name in self._bundle.files
            if name.endswith(".rego")
        }


@contextlib.contextmanager
def on_copy(opa: Path, bundle: Bundle, seconds: float = SECONDS) -> Iterator[Command]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "bundle")
        bundle.write(folder)
        yield Command(opa, bundle, folder, seconds)
