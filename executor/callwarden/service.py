"""Opens the fronts, keeps the chores running, and stops it all in order."""

import asyncio
import contextlib
import functools
import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from sqlalchemy.exc import OperationalError

from callwarden.addresses import is_loopback
from callwarden.alerts.alerts import Alerts
from callwarden.assembly import assemble
from callwarden.console.routes import console_routes
from callwarden.fronts.downloads import download_routes
from callwarden.fronts.grpc_server import GrpcServer
from callwarden.fronts.http_front import serving_http
from callwarden.fronts.mcp.front import McpFront
from callwarden.fronts.mcp.http import mcp_routes
from callwarden.fronts.status import status_routes
from callwarden.fronts.task_socket import socket_routes
from callwarden.notices.approvers import tell_approvers
from callwarden.store.database import Unreachable
from callwarden.upkeep import Upkeep
from callwarden.workbench.shadow import Shadow
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.5

type _Chore = Callable[[], Awaitable[None]]


class Addresses(NamedTuple):
    grpc: str
    http: str


@contextlib.asynccontextmanager
async def running(workspace: Workspace, wanted: Addresses) -> AsyncIterator[Addresses]:
    """Serves until the block ends. Port 0 takes a free one."""
    settings = workspace.settings()
    (grpc_host, grpc_port), (http_host, http_port) = (_checked(address, settings) for address in wanted)
    async with contextlib.AsyncExitStack() as stack:
        core = await assemble(stack, workspace, settings, (grpc_port, http_port))
        pipeline = core.pipeline
        alerts = Alerts(core)
        upkeep = Upkeep(core)
        await upkeep.tend()

        mcp = McpFront(core)
        routes = mcp_routes(mcp, http_host) + status_routes(core, upkeep.health)
        routes += console_routes(core, http_host)
        routes += download_routes(core, http_host) + socket_routes(core, http_host)
        http_port = await stack.enter_async_context(
            serving_http(routes, http_host, http_port, settings.tls, workspace.root)
        )
        grpc = GrpcServer(core, mcp)
        await grpc.set_ready(upkeep.health()["ready"])
        grpc_port = await grpc.start(wanted.grpc, settings.tls, workspace.root)
        core.egress.close_own(grpc_port, http_port)

        async def tend() -> None:
            while True:
                await asyncio.sleep(_UPKEEP_SECONDS)
                await grpc.set_ready(upkeep.health()["ready"])
                await upkeep.tend()

        chores: list[_Chore] = [
            core.policy.supervise,
            pipeline.reloader.watch,
            Shadow(core).watch,
            tend,
            core.tasks.foreman.watch,
            alerts.clock.watch,
            functools.partial(tell_approvers, core),
        ]
        tasks = [asyncio.create_task(_forever(work)) for work in chores]
        try:
            yield Addresses(f"{grpc_host}:{grpc_port}", f"{http_host}:{http_port}")
        finally:
            pipeline.release.stopping = True
            if pipeline.admission.running:
                log.info("Stopping. Calls in progress have %g s to finish.", settings.shutdown_seconds)
            await asyncio.gather(
                grpc.stop(settings.shutdown_seconds),
                mcp.stop(settings.shutdown_seconds),
                core.resumer.stop(settings.shutdown_seconds),
                core.tasks.foreman.stop(settings.shutdown_seconds),
            )
            while pipeline.admission.running:  # Cancelled calls are still recording their endings.
                await asyncio.sleep(0.01)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await upkeep.tend()


async def _forever(work: _Chore) -> None:
    while True:
        try:
            await work()
        except Unreachable:  # Health shows it.
            await asyncio.sleep(1)
        except OperationalError as error:
            log.error("A background task met a fault of the database, and starts again: %s", error.orig)
            await asyncio.sleep(1)
        except Exception:
            log.exception("A background task failed, and starts again.")
            await asyncio.sleep(1)


def _checked(address: str, settings: Settings) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise SetupError(f"{address!r} is not an address. Write HOST:PORT, such as 127.0.0.1:50051.")
    if not (is_loopback(host) or settings.tls or settings.allow_plaintext):
        raise SetupError(
            f"Keys and data would cross the network in clear on {address}. Set `tls` in callwarden.yaml, "
            "or `allow_plaintext: true` if something else encrypts the traffic."
        )
    return host, int(port)


async def serve(workspace: Workspace, wanted: Addresses) -> None:
    """Prints one line on standard output once it listens."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))  # A worker takes four.
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(workspace, wanted) as addresses:
        gc.collect()
        gc.freeze()  # Collections then pass over what start-up made, and no call waits long for one.
        print(f"Serving gRPC on {addresses.grpc} and HTTP on {addresses.http}", flush=True)
        await stop.wait()
