"""Measures a worker's whole process tree from outside the jail."""

import contextlib
import ctypes
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from callwarden_sandbox.limits import MB, Limits

_CORES = len(os.sched_getaffinity(0))
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_SYS_KCMP, _KCMP_VM = {"x86_64": 312, "aarch64": 272}.get(os.uname().machine, -1), 1
_PROPORTIONAL = re.compile(rb"^(Pss|Pss_Shmem): +(\d+) kB", re.MULTILINE)
_syscall = ctypes.CDLL(None).syscall


@dataclass
class Usage:
    cpu_seconds: float = 0
    peak_memory_mb: float = 0


def read_proc(pid: int, name: str) -> bytes:
    descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 13)
    finally:
        os.close(descriptor)


class _Process(NamedTuple):
    pid: int
    """That of a thread that still runs."""
    parent: int
    cpu_seconds: float
    """Its own, and that of the children it has waited for."""
    threads: int
    resident: int
    hides_children: bool


def _measure(pid: int) -> _Process:
    """One read, where psutil needs three and does not tell which signals are ignored. See proc_pid_stat(5)."""
    fields = read_proc(pid, "stat").rpartition(b") ")[2].split()
    threads, pages = int(fields[17]), int(fields[21])
    if fields[0] == b"Z" and threads > 1:  # The first thread has exited; memory shows under the others.
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            pid = max(thread.id for thread in psutil.Process(pid).threads() if thread.id != pid)
            pages = int(read_proc(pid, "statm").split()[1])
    ignores = bool(int(fields[30]) >> (signal.SIGCHLD - 1) & 1)
    cpu_seconds = sum(map(int, fields[11:15])) / _TICKS
    return _Process(pid, int(fields[1]), cpu_seconds, threads, pages * _PAGE, ignores)


class Meter:
    def __init__(self, pid: int, disk: Path | None) -> None:
        self._pid, self._disk = pid, disk
        self._cpu_seen = 0.0
        self._known: tuple[list[str], list[int]] = ([], [])
        """The jail's processes when they were last looked for: by their ids inside, and its children's outside."""
        self.sampled_at = time.monotonic()

    def glance(self, usage: Usage) -> None:
        """For a request that succeeded before the first sample was due: books the worker's own use."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            worker = _measure(self._pid)
            self._book(usage, [worker], worker.resident)

    def sample(self, usage: Usage, limits: Limits) -> str:
        """Adds what was used since the last sample to `usage`; returns the code of a limit now passed."""
        try:
            tree = [_measure(self._pid)]
            inside, in_scratch, scratch_is_full = _look_inside(tree[0].pid)
            tree += [] if len(inside) == 1 else self._children(inside)
        except (OSError, ValueError, psutil.Error):
            return ""  # It has ended.

        memory = sum(process.resident for process in tree) + in_scratch
        if memory > limits.memory_mb * MB:  # Resident size counts shared pages once for each sharer.
            memory = sum(map(_proportional_size, tree)) + in_scratch
        self._book(usage, tree, memory)
        passed = {
            "memory_limit": memory > limits.memory_mb * MB,
            "cpu_limit": usage.cpu_seconds > limits.cpu_seconds,
            "process_limit": sum(process.threads for process in tree) > limits.processes,
            "scratch_limit": scratch_is_full,
            "spill_limit": self._disk is not None and _size_on_disk(self._disk) > limits.spill_mb * MB,
        }
        return next((code for code, over in passed.items() if over), "")

    def _children(self, inside: list[str]) -> list[_Process]:
        """Finding them reads every process of the machine, so it is done only when the jail's have changed."""
        known_inside, known = self._known
        if inside == known_inside and len(known) == len(inside) - 1:
            with contextlib.suppress(OSError, ValueError):
                return [_measure(pid) for pid in known]
        found, measured = [child.pid for child in psutil.Process(self._pid).children(recursive=True)], []
        self._known = (inside, found)
        for pid in found:
            with contextlib.suppress(OSError, ValueError):
                measured.append(_measure(pid))
        return measured

    def _book(self, usage: Usage, tree: list[_Process], memory: int) -> None:
        now, cpu = time.monotonic(), sum(process.cpu_seconds for process in tree)
        # The total falls when a child that nobody waits for ends; what it had used stays counted.
        spent = max(cpu - self._cpu_seen, 0)
        if any(process.hides_children for process in tree):  # The kernel keeps no account of them.
            spent = max(spent, (now - self.sampled_at) * _CORES)
        usage.cpu_seconds += spent
        usage.peak_memory_mb = max(usage.peak_memory_mb, memory / MB)
        self._cpu_seen, self.sampled_at = cpu, now


def _look_inside(pid: int) -> tuple[list[str], int, bool]:
    """The ids of the jail's processes, the bytes in its scratch, and whether that is full."""
    try:
        inside = list(filter(str.isdigit, os.listdir(f"/proc/{pid}/root/proc")))
        scratch = os.statvfs(f"/proc/{pid}/root/tmp")
    except OSError:  # This thread has exited, which need not be the end of the others.
        return [], 0, False
    used = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize
    return inside, used, not (scratch.f_bfree and scratch.f_ffree)


def _proportional_size(process: _Process) -> int:
    """Leaves out mapped scratch files, which are counted as scratch."""
    if _syscall(*map(ctypes.c_long, (_SYS_KCMP, process.pid, process.parent, _KCMP_VM, 0, 0))) == 0:
        return 0  # Between vfork and exec, a child shows all of its parent's memory as its own.
    try:
        sizes = dict(_PROPORTIONAL.findall(read_proc(process.pid, "smaps_rollup")))
    except PermissionError:
        return process.resident
    except OSError:
        return 0
    return (int(sizes.get(b"Pss", 0)) - int(sizes.get(b"Pss_Shmem", 0))) * 1024


def _size_on_disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
