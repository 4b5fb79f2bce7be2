"""An OPA process that serves one revision, on a socket that only this user can reach."""

import asyncio
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.client import TIMEOUT_SECONDS, OpaClient, PolicyError
from callwarden_policy.opa.command import limit

_START_SECONDS = 30
_DRAFT_SECONDS = 30
_DRAFT_MEMORY_BYTES = 1 << 30
_DRAFT_NICENESS = 5
# Rules can read the environment, so the service's own stays out. Spare Go threads only add wake-ups.
_ENVIRONMENT = {"GOGC": "300", "GOMAXPROCS": str(max(1, (os.cpu_count() or 1) // 2))}
# PR_SET_PDEATHSIG, so that OPA ends with the service even if that is killed.
_DIE_WITH_PARENT = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
)
_OPTIONS = (
    "--server",
    "--addr=unix://opa.sock",
    "--log-level=error",
    "--skip-version-check",
    "--bundle",
    "rego",
)


class OpaServer:
    def __init__(self, opa: Path, bundle: Bundle, parent: Path | None, *, for_drafts: bool = False) -> None:
        """A server `for_drafts` has bounded memory, yields the CPU to live calls, and has longer to answer."""
        self._opa, self._for_drafts = opa, for_drafts
        self._folder = Path(tempfile.mkdtemp(prefix="opa-", dir=parent))
        bundle.write(self._folder / "rego")
        # A socket's path may have about a hundred bytes; through a descriptor, any folder will do.
        self._descriptor = os.open(self._folder, os.O_PATH)
        self.client = OpaClient.local(
            f"/proc/self/fd/{self._descriptor}/opa.sock", _DRAFT_SECONDS if for_drafts else TIMEOUT_SECONDS
        )
        self._process: subprocess.Popen[bytes] | None = None

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def start(self) -> None:
        await self._stop_process()
        with open(self._folder / "opa.log", "wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, self._opa, "run", *_OPTIONS],
                cwd=self._folder,
                env=_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if self._for_drafts:
            limit(self._process.pid, resource.RLIMIT_DATA, _DRAFT_MEMORY_BYTES)
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + _DRAFT_NICENESS
            os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        while self.is_running() and asyncio.get_running_loop().time() < deadline:
            try:
                await self.client.revision()
                return
            except PolicyError as error:
                if not error.retryable:
                    raise SetupError(error.detail) from error
            await asyncio.sleep(0.01)
        raise SetupError(
            f"OPA did not start: {(self._folder / 'opa.log').read_text(errors='replace')[-2000:]}"
        )

    async def close(self) -> None:
        """Lets the decisions that were already asked finish."""
        try:
            for _ in range(TIMEOUT_SECONDS * 100):
                if not self.client.pending:
                    break
                await asyncio.sleep(0.01)
        finally:
            await self._stop_process()
            await self.client.close()
            os.close(self._descriptor)
            shutil.rmtree(self._folder)

    async def _stop_process(self) -> None:
        if self._process:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)
