"""Turns a copy of the template into a worker that shares nothing with other calls."""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import os
import resource
import struct
from typing import Any

# The interpreter lock must stay held across clone, as it does across os.fork.
_libc = ctypes.PyDLL(None, use_errno=True)
_syscall, _mount, _capset = _libc.syscall, _libc.mount, _libc.capset
_before_fork = ctypes.pythonapi.PyOS_BeforeFork
_after_fork_in_parent = ctypes.pythonapi.PyOS_AfterFork_Parent
_after_fork_in_child = ctypes.pythonapi.PyOS_AfterFork_Child

_SYS_CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SIGCHLD = 17
_CLONE_ARGUMENTS = [
    ctypes.c_long(value)
    for value in (_SYS_CLONE, _NEW_USER | _NEW_MOUNT | _NEW_PID | _NEW_IPC | _NEW_NET | _SIGCHLD, 0, 0, 0, 0)
]
_MS_NOSUID_NODEV, _MS_BIND = 0x6, 0x1000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
_CAPABILITY_HEADER, _NO_CAPABILITIES = struct.pack("Ii", 0x20080522, 0), bytes(24)
_ID_MAP = b"%d %d 1" % (os.getuid(), os.getuid())
_MB = 1 << 20


def fork() -> int:
    """Like os.fork, but the child is PID 1 of new namespaces. Fork and unshare would need two copies.

    The C library does not learn of this fork. That is sound because the template has one thread
    and is a PID 1 too, so the thread id that the library remembers stays true.
    """
    _before_fork()
    pid: int = _syscall(*_CLONE_ARGUMENTS)
    if pid == 0:
        _after_fork_in_child()
    else:
        _after_fork_in_parent()
    return _checked(pid, "clone")


def confine(order: dict[str, Any]) -> None:
    """Uses the new namespace's capabilities to set it up, then gives them up for good."""
    os.setpgid(0, 0)  # kill(0, ...) crosses PID namespaces within one process group.
    _checked(_mount(b"proc", b"/proc", b"proc", _MS_NOSUID_NODEV, None), "mount /proc")
    _write("/proc/self/setgroups", b"deny")
    _write("/proc/self/uid_map", _ID_MAP)
    _write("/proc/self/gid_map", _ID_MAP)
    _write("/proc/sys/user/max_user_namespaces", b"0")  # A nested one would bring capabilities back.
    scratch = b"size=%dm,nr_inodes=16384" % order["scratch_mb"]
    _checked(_mount(b"tmpfs", b"/tmp", b"tmpfs", _MS_NOSUID_NODEV, scratch), "mount /tmp")
    os.chdir("/tmp")
    if order["disk"]:
        _checked(_mount(b"/disk/" + order["disk"].encode(), b"/disk", None, _MS_BIND, None), "mount /disk")
    if order["route"]:
        _raise_loopback()
    _checked(_capset(_CAPABILITY_HEADER, _NO_CAPABILITIES), "capset")

    # The supervisor enforces the real limits; these stop what could outrun its samples.
    _limit(resource.RLIMIT_NPROC, order["processes"] + 1)
    _limit(resource.RLIMIT_DATA, (order["memory_mb"] * 2 + 512) * _MB)  # Counts untouched pages too.


def _raise_loopback() -> None:
    handle = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    fcntl.ioctl(handle.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    handle.close()


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    if hard == resource.RLIM_INFINITY or value < hard:
        resource.setrlimit(kind, (value, value))


def _write(path: str, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    os.write(descriptor, content)
    os.close(descriptor)


def _checked(result: int, action: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{action}: {os.strerror(number)}")
    return result
