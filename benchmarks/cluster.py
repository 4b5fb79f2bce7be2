"""What bounds a cluster: python -m benchmarks.cluster, with PostgreSQL's programs on PATH.

Everything runs on this machine. A relay adds the delay of a network, and counts the round trips.
"""

import asyncio
import contextlib
import itertools
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import psutil

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.store import calls
from callwarden.store.store import Store
from tests.support.postgres import postgres_server
from tests.support.service import serving, write

CLIENTS = 12
_STATE = "state: {postgres: {file: address}, key: {file: key}}"
_TOOLS = """
    from callwarden_sandbox import tool

    @tool(risk="read")
    def read(n: int) -> int:
        return n

    @tool(risk="low")
    def write(n: int) -> int:
        return n
"""
_numbers = itertools.count()


class Relay:
    """Holds back what a node sends by `delay` seconds."""

    def __init__(self, target_port):
        self.delay, self.trips, self._target_port = 0.0, 0, target_port
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def idle_rate(self):
        before = self.trips
        time.sleep(3)
        return (self.trips - before) / 3

    async def _serve(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
        await asyncio.gather(self._pass(reader, to_server, True), self._pass(from_server, writer, False))

    async def _pass(self, reader, writer, is_request):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                if is_request:
                    self.trips += 1
                    await asyncio.sleep(self.delay)
                writer.write(data)


def _cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def _measure(label, nodes, tool, clients, tenants, seconds, database=None, relay=None):
    keys = [nodes[0].key(f"tenant{number}") for number in range(tenants)]
    callers = [nodes[n % len(nodes)].connect(api_key=keys[n % tenants]) for n in range(clients)]

    def work(client, until):
        times = []
        while (began := time.monotonic()) < until or not times:
            result = client.call(tool, {"n": next(_numbers)})
            assert result.status == "ok", result
            times.append(time.monotonic() - began)
        return times

    def run(seconds):
        with ThreadPoolExecutor(clients) as threads:
            until = itertools.repeat(time.monotonic() + seconds)
            return list(itertools.chain(*threads.map(work, callers, until)))

    run(0.5)
    idle = relay and relay.idle_rate() * seconds
    groups = [[psutil.Process(node.process.pid) for node in nodes], database.children() if database else []]
    before, trips, began = list(map(_cpu_seconds, groups)), relay and relay.trips, time.monotonic()
    times = run(seconds)
    rate = len(times) / (time.monotonic() - began)
    node_ms, database_ms = (
        (_cpu_seconds(group) - spent) * 1000 / len(times) for group, spent in zip(groups, before, strict=True)
    )
    trips = f"{(relay.trips - trips - idle) / len(times):6.1f}" if relay else f"{'':6}"
    print(
        f"{label:<20}{tool:<6}{len(nodes):>6}{clients:>8}{tenants:>8}{rate:>9.0f}"
        f"{statistics.median(times) * 1000:>8.1f}{node_ms:>9.2f}{database_ms:>9.2f}{trips}",
        flush=True,
    )


def _transactions(state, writers, tenants, seconds):
    """The store alone, which takes so little CPU that only its locks and the delay bound it."""

    def work(number):
        tenant, count = f"tenant{number % tenants}", 0
        with contextlib.closing(Store(state, "cli")) as store:
            journal = Journal(store)
            together.wait()
            began = time.monotonic()
            while time.monotonic() < began + seconds:
                with journal.transaction(tenants=[tenant]):
                    calls.by_key(journal.connection, tenant, "key")
                    journal.append(Record(tenant, "test", {}, {}))
                count += 1
            return count, time.monotonic() - began

    together = threading.Barrier(writers)
    with ThreadPoolExecutor(writers) as threads:
        counts, times = zip(*threads.map(work, range(writers)), strict=True)
    return sum(counts) / max(times)


def _files(address):
    return {"tools/t.py": _TOOLS, "callwarden.yaml": _STATE, "address": address, "key": "ab" * 32}


@contextlib.contextmanager
def _nodes(folder, address):
    files = _files(address)
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(serving(folder / f"n{next(_numbers)}", files)) for _ in range(3)]


@click.command()
@click.option("--seconds", default=4.0, help="For each line.")
@click.option("--delay-ms", default=20.0, help="Of a round trip through the relay.")
def main(seconds, delay_ms):
    print(f"{'':26} nodes clients tenants  calls/s  p50 ms node CPU   DB CPU trips")
    with tempfile.TemporaryDirectory() as name, postgres_server(flushes=True) as server:
        folder, database = Path(name), psutil.Process(server.pid)
        with serving(folder / "sqlite", {"tools/t.py": _TOOLS}) as node:
            for tool, clients in (("read", 1), ("write", 1), ("write", CLIENTS)):
                _measure("SQLite", [node], tool, clients, 1, seconds)
        owner = server.hold_state_of(folder)
        with _nodes(folder, address := server.conninfo(owner, owner)) as nodes:
            for tool, count, clients in (
                ("read", 1, 1),
                ("write", 1, 1),
                ("write", 1, CLIENTS),
                ("write", 3, CLIENTS),
            ):
                _measure("PostgreSQL", nodes[:count], tool, clients, 1, seconds, database)
        relay = Relay(server.port)
        with _nodes(folder, address := address.replace(f":{server.port}/", f":{relay.port}/")) as nodes:
            for tool in ("read", "write"):
                _measure("Through the relay", nodes[:1], tool, 1, 1, seconds, database, relay)
            print(f"An idle node makes {relay.idle_rate() / len(nodes):.0f} round trips a second.")
        relay.delay = delay_ms / 1000
        state = write(folder / "locks", _files(address)) / ".callwarden"
        print(f"Transactions a second that read, then write, {delay_ms:g} ms away:")
        for writers, tenants in ((1, 1), (3, 1), (3, 3), (6, 1), (6, 6)):
            print(
                f"{writers} writers, {tenants} tenants: {_transactions(state, writers, tenants, seconds):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
