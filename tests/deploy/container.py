"""A stand-in for a container's runtime: container.py SPEC COMMAND...

The command runs as user 10001 and PID 1 of new namespaces, with no capability, on a read-only root that holds only
the spec's mounts, and under the spec's seccomp profile.
"""

import ctypes
import json
import os
import signal
import sys
from pathlib import Path

USER = 10001
READ_ONLY, NO_SUID_DEV_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 0xE, 0x20, 0x1000, 0x4000, 0x40000
ALLOW, ERRNO, EQUALS = 0x7FFF0000, 0x50000, 4
libc = ctypes.CDLL(None, use_errno=True)


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("a", ctypes.c_uint64),
        ("b", ctypes.c_uint64),
    )


def check(result, action):
    if result:
        raise OSError(ctypes.get_errno(), action)


def mount(source, target, kind=None, flags=0):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, None), f"mount {target}")


def seal(path):
    mount("", path, None, REMOUNT | BIND | READ_ONLY | os.statvfs(path).f_flag & NO_SUID_DEV_EXEC)


def enter_root(spec):
    root = Path(spec["root"])
    mount("", "/", None, RECURSIVE | PRIVATE)
    mount("tmpfs", root, b"tmpfs")
    for name, kind in (("tmp", b"tmpfs"), ("proc", b"proc")):
        (root / name).mkdir()
        mount(name, root / name, kind, NO_SUID_DEV_EXEC)
    for inside, outside in spec["mounts"].items():
        target = root / inside.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if inside == outside and os.path.islink(outside):
            target.symlink_to(os.readlink(outside))
            continue
        target.mkdir(exist_ok=True) if os.path.isdir(outside) else target.touch()
        mount(outside, target, None, BIND | RECURSIVE)
        if inside != "/workspace" and not inside.startswith("/dev/"):
            seal(target)
    for path in spec["masked"]:
        mount(root / path.lstrip("/"), root / path.lstrip("/"), None, BIND)
        seal(root / path.lstrip("/"))
    os.chdir(root)
    check(libc.pivot_root(b".", b"."), "pivot_root")
    check(libc.umount2(b".", 2), "umount")
    seal("/")
    os.chdir("/workspace")


def restrict(library, profile):
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        given = rule.get("args", [])
        assert rule["action"] == "SCMP_ACT_ALLOW" and all(each["op"] == "SCMP_CMP_EQ" for each in given)
        tests = (Comparison * len(given))(*((each["index"], EQUALS, each["value"], 0) for each in given))
        for name in rule["names"]:
            number = library.seccomp_syscall_resolve_name(name.encode())
            check(library.seccomp_rule_add_array(context, ALLOW, number, len(given), tests), name)
    check(library.seccomp_load(context), "seccomp")  # It sets no_new_privs too.


def main(spec, command):
    library, uid, gid = ctypes.CDLL(spec["libseccomp"]), os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWIPC | os.CLONE_NEWUTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{USER} {uid} 1"), ("gid_map", f"{USER} {gid} 1")):
        Path("/proc/self", name).write_text(text)
    if spec["offline"]:
        os.unshare(os.CLONE_NEWNET)
        from callwarden_sandbox.inside.isolation import _raise_loopback

        _raise_loopback()
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    libc.prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    enter_root(spec)
    for capability in range(64):
        libc.prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP
    restrict(library, spec["seccomp"])
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], spec["environment"])


main(json.loads(sys.argv[1]), sys.argv[2:])
