"""Measures a worker's whole process tree from outside the jail."""

import contextlib
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from callwarden_sandbox.limits import MB, Limits

_CORES = len(os.sched_getaffinity(0))
_STATUS_FIELDS = re.compile(rb"\n(PPid|NSpid|VmRSS|Threads|SigIgn|CapPrm|Seccomp):\t(.*)")


@dataclass
class Usage:
    cpu_seconds: float = 0
    peak_memory_mb: float = 0


def process_status(pid: int) -> dict[bytes, bytes]:
    """The fields that psutil does not give, or gives only with a second read."""
    descriptor = os.open(f"/proc/{pid}/status", os.O_RDONLY)
    try:
        return dict(_STATUS_FIELDS.findall(os.read(descriptor, 1 << 16)))
    finally:
        os.close(descriptor)


class Meter:
    def __init__(self, pid: int, disk: Path | None) -> None:
        self._root = psutil.Process(pid)
        self._files = f"/proc/{pid}/root"
        self._disk = disk
        self.tasks = 0
        self._cpu_seen = 0.0
        self._sampled_at = time.monotonic()

    def sample(self, usage: Usage, limits: Limits) -> str:
        """Adds what was used since the last sample to `usage`; returns the code of a limit now passed."""
        try:
            alone = sum(map(str.isdigit, os.listdir(f"{self._files}/proc"))) == 1
            tree = [self._root] if alone else [self._root, *self._root.children(recursive=True)]
            scratch = os.statvfs(f"{self._files}/tmp")
        except (OSError, psutil.Error):
            return ""  # It has ended.
        cpu, tasks, resident, hides_children, holders = 0.0, 0, 0, False, []
        for process in tree:
            with contextlib.suppress(OSError, psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                status = process_status(process.pid)
                tasks += int(status[b"Threads"])
                hides_children |= bool(int(status[b"SigIgn"], 16) >> (signal.SIGCHLD - 1) & 1)
                if b"VmRSS" not in status and int(status[b"Threads"]) > 1:
                    # The first thread has exited, and the memory shows only under the others.
                    process = psutil.Process(process.threads()[-1].id)
                    status = process_status(process.pid)
                resident += int(status.get(b"VmRSS", b"0").split()[0]) * 1024
                holders.append(process)

        now = time.monotonic()
        # The total falls when a child that nobody waits for ends; what it had used stays counted.
        spent = max(cpu - self._cpu_seen, 0)
        if hides_children:  # The kernel keeps no account of such children, so assume the worst.
            spent = max(spent, (now - self._sampled_at) * _CORES)
        usage.cpu_seconds += spent
        self.tasks, self._cpu_seen, self._sampled_at = tasks, cpu, now

        in_scratch = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize
        memory = resident + in_scratch
        if memory > limits.memory_mb * MB:  # Resident size counts shared pages once for each sharer.
            memory = sum(map(_proportional_size, holders)) + in_scratch
        usage.peak_memory_mb = max(usage.peak_memory_mb, memory / MB)

        passed = {
            "memory_limit": memory > limits.memory_mb * MB,
            "cpu_limit": usage.cpu_seconds > limits.cpu_seconds,
            "process_limit": tasks > limits.processes,
            "scratch_limit": not (scratch.f_bfree and scratch.f_ffree),
            "spill_limit": self._disk is not None and _size_on_disk(self._disk) > limits.spill_mb * MB,
        }
        return next((code for code, over in passed.items() if over), "")


def _proportional_size(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.NoSuchProcess:
        return 0
    except psutil.AccessDenied:
        return int(process.memory_info().rss)


def _size_on_disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
