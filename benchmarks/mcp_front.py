"""Times the MCP front beside FastMCP with the official client, and a batch beside its slowest call.

Alone: python -m benchmarks.mcp_front [the peers' python]
"""

import asyncio
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks import governed, timing, workloads

OURS, PEER, GRPC = "Callwarden, MCP", "FastMCP", "Callwarden, gRPC"
OURS_OLDER, PEER_OLDER = f"{OURS} 2025-11-25", f"{PEER}, 2025-11-25"
_NAPS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5)
_RULE = 'package callwarden.rules\n\ndeny contains "Not negative." if input.arguments.a < 0\n'
_NAP_TOOL = '''
import time
from callwarden_sandbox import tool

@tool(risk="read")
def nap(seconds: float) -> float:
    """Sleep."""
    time.sleep(seconds)
    return seconds
'''


@contextlib.contextmanager
def fastmcp(python):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    env = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    with subprocess.Popen([python, "-m", "benchmarks.fastmcp_server", str(address[1])], env=env) as process:
        try:
            while True:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                assert process.poll() is None, "FastMCP did not start"
                time.sleep(0.1)
            yield "{}:{}".format(*address)
        finally:
            process.terminate()


@contextlib.asynccontextmanager
async def adding(address, key, mode):
    """Gives the call that is timed. Both servers are sent the key."""
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as http,
        Client(streamable_http_client(f"http://{address}/mcp", http_client=http), mode=mode) as client,
    ):
        await client.list_tools()

        async def call(number):
            result = await client.call_tool("add", {"a": number, "b": 1})
            assert result.structured_content == {"result": number + 1}, result

        yield call


async def over_mcp(address, key, mode):
    async with adding(address, key, mode) as call:
        return await timing.measure(call)


def batch(client):
    """The median ms of a turn of sleeping calls, and of its slowest call alone."""

    def turn(naps):
        began = time.perf_counter()
        results = client.run_turn("mcp", [{"name": "nap", "arguments": {"seconds": s}} for s in naps]).results
        assert [result.output for result in results] == list(naps), results
        return (time.perf_counter() - began) * 1000

    pairs = [(turn(_NAPS), turn([max(_NAPS)])) for _ in range(8)][1:]
    together, slowest = map(statistics.median, zip(*pairs, strict=True))
    return {"calls": len(_NAPS), "together": together, "slowest alone": slowest}


def write_workspace(folder):
    for name, text in {
        "callwarden.yaml": "",
        "tools/add.py": workloads.TRIVIAL_TOOL,
        "tools/nap.py": _NAP_TOOL,
        "rego/rules.rego": _RULE,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def measure(folder, peers_python):
    """The figures of the trivial tool by system, and those of the batch."""
    key = governed.new_key(write_workspace(folder))
    with governed.serving(folder) as (service, client), fastmcp(peers_python) as peer:
        figures = {
            system: asyncio.run(over_mcp(address, key, mode))
            for system, address, mode in (
                (OURS, service.http, "auto"),
                (PEER, peer, "auto"),
                (OURS_OLDER, service.http, "legacy"),
                (PEER_OLDER, peer, "legacy"),
            )
        }
        figures[GRPC] = asyncio.run(timing.measure(governed.calls(client)[0]))
        return figures, batch(client)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".tools") as name:
        python = sys.argv[1] if sys.argv[1:] else ".tools/peers/bin/python"
        print(json.dumps(measure(Path(name).resolve(), python), indent=1))
