"""The first process of a jail: it loads a runner once, then forks a worker for each order.

Orders hold limits and descriptors only. A call's data goes straight to the worker.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds enum conversions to every fork.
import _socket
import gc
import json
import os
import struct
import sys
from typing import NoReturn

from callwarden_sandbox.inside import frames, isolation, worker

_DESCRIPTORS = struct.Struct("3i")


def main() -> None:
    runner_module, settings = sys.argv[1], json.loads(sys.argv[2])
    control = _socket.socket(fileno=os.dup2(0, frames.CHANNEL, inheritable=False))
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    os.close(null)
    os.chdir("/tmp")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # A killed call keeps its prints.
    # As in any environment, an installed backport must not hide the standard library.
    installed = os.environ["PYTHONPATH"].split(":")
    sys.path[:] = [path for path in sys.path[1:] if path not in installed] + installed
    try:
        runner = __import__(runner_module, fromlist=["load"]).load(settings)
        if len(os.listdir("/proc/self/task")) > 1:
            raise RuntimeError("a thread was started at import, so the process cannot be forked")
    except BaseException as error:
        control.send(f"{type(error).__name__}: {error}".encode(errors="replace")[:2000])
        return
    worker.flush_prints()
    gc.freeze()  # A collection in a worker would copy every page that it walks.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # An order must not interrupt its sender.
    control.send(b"ready")
    _fork_workers(control, runner)


def _fork_workers(control: _socket.socket, runner: worker.Runner) -> None:
    while True:
        message, ancillary, _, _ = control.recvmsg(1024, _socket.CMSG_LEN(_DESCRIPTORS.size))
        if not message:
            return  # The service has gone, and every worker ends with this process.
        descriptors = _DESCRIPTORS.unpack(ancillary[0][2])
        try:
            if isolation.fork() == 0:
                _become_worker(control, descriptors, message, runner)
        except OSError as error:
            os.write(descriptors[2], str(error).encode())
        for descriptor in descriptors:
            os.close(descriptor)


def _become_worker(
    channel: _socket.socket, descriptors: tuple[int, ...], message: bytes, runner: worker.Runner
) -> NoReturn:
    try:
        # The channel takes the number of the template's control socket, which closes that socket.
        for source, target in zip(descriptors, (frames.CHANNEL, 1, 2), strict=True):
            os.dup2(source, target, target != frames.CHANNEL)
            os.close(source)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        order = json.loads(message.decode())  # Here, since each page that the template touches is copied.
        isolation.confine(order)
        worker.reseed()
        worker.rehearse()
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        _greet(channel, order["route"])
        worker.serve(runner)
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}".encode(errors="replace"))
    finally:
        os._exit(1)


def _greet(channel: _socket.socket, route: bool) -> None:
    """The kernel adds this process's host PID. With a route, the host accepts on the jail's loopback."""
    if not route:
        channel.send(b"!")
        return
    listener = _socket.socket()
    listener.bind(("127.0.0.1", frames.ROUTE_PORT))
    listener.listen()
    channel.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener.fileno()))])
    listener.close()


if __name__ == "__main__":
    main()
