"""Started by root, runs `python ARGUMENTS...` as an ordinary user: unprivileged.py UID ARGUMENTS...

Python and the checkout may lie under folders that only root can enter. In a private mount namespace, each
such folder is covered by an open one, into which only what is needed is bound.
"""

import ctypes
import os
import stat
import sys
from pathlib import Path

BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind, flags, options=None):
    if libc.mount(source.encode(), bytes(target), kind, flags, options):
        raise OSError(ctypes.get_errno(), f"mount {target}")


def main(uid, *arguments):
    os.unshare(os.CLONE_NEWNS)
    mount("none", Path("/"), None, RECURSIVE | PRIVATE)
    needed = sorted({Path(path).resolve() for path in os.environ["NEEDED"].split(":") if os.path.isdir(path)})
    handles = {path: os.open(path, os.O_PATH) for path in needed}
    umask = os.umask(0o022)
    for path, handle in handles.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                mount("tmpfs", parent, b"tmpfs", 0, b"mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            mount(f"/proc/self/fd/{handle}", path, None, BIND | RECURSIVE)
    os.umask(umask)
    os.chdir("/")
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
    os.execv(sys.executable, [sys.executable, *arguments])


main(*sys.argv[1:])
