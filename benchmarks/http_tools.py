"""Times an HTTP tool beside MCP Toolbox and ContextForge, and a Python tool that goes through the proxy.

All three gateways call one loopback API, and are called with the official MCP client. They take turns, so
that a busy moment of the machine falls on each alike. Start it with: benchmarks/run http_tools
"""

import asyncio
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from benchmarks import gateways, timing, web_site
from callwarden import AsyncClient
from callwarden.audit.journal import Journal
from callwarden.identity import keys
from callwarden.launch import launched
from callwarden.store.store import Store

_OURS, _TOOLBOX, _FORGE = "Callwarden, MCP", "MCP Toolbox", "ContextForge"
_TARGETS = {_FORGE: 10, _TOOLBOX: 0.5}
_ROUNDS, _TURN_SECONDS, _WARM_UP = 8, 0.4, 3
_SETTINGS = f"""
mcp: {{max_output_bytes: 3000000}}
network: {{ca_bundle: ../site.pem, addresses: {{{web_site.HOST}: 127.0.0.1}}}}
"""
_RULE = """package callwarden.rules

deny contains "Numbers are not negative." if input.arguments.n < 0
"""
_PYTHON = """
import json, urllib.request
from callwarden_sandbox import tool

@tool(risk="read", egress=[{{"host": origin, "private": True}} for origin in {origins}])
def fetch(url: str):
    return json.load(urllib.request.urlopen(url))
"""


def write_workspace(folder, plain, secure):
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [
        {"name": name, "risk": "read", "parameters": parameters, "http": {"url": url, "private": True}}
        for size in web_site.SIZES
        for name, url in ((size, f"{plain}/{size}?n={{n}}"), (f"{size}_tls", f"{secure}/{size}?n={{n}}"))
    ]
    for name, text in {
        "callwarden.yaml": _SETTINGS,
        "tools/site.yaml": json.dumps({"tools": tools}),
        "tools/fetch.py": _PYTHON.format(origins=[plain, secure]),
        "rego/rules.rego": _RULE,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with contextlib.closing(Store(folder / ".callwarden", "cli")) as store:
        return keys.create(Journal(store), "acme", "bench", ["agent"])


async def over_mcp(stack, url, headers):
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False))
    client = await stack.enter_async_context(mcp.Client(streamable_http_client(url, http_client=http)))
    await client.list_tools()

    async def call(size, number):
        result = await client.call_tool(size, {"n": number})
        assert not result.is_error, result
        return json.loads(result.content[0].text)

    return call


async def start(stack, folder, environment):
    """For each system, a function from a size and a number to the API's answer."""
    command = (sys.executable, "-m", "benchmarks.web_site", folder / "site.pem")
    ports = stack.enter_context(gateways.running(*command, stdout=subprocess.PIPE)).stdout.readline().split()
    plain, secure = f"http://127.0.0.1:{int(ports[0])}", f"https://{web_site.HOST}:{int(ports[1])}"
    key = write_workspace(folder / "workspace", plain, secure)
    service = stack.enter_context(launched(folder / "workspace"))
    client = await stack.enter_async_context(AsyncClient(service.grpc, api_key=key))

    async def output(tool, **arguments):
        result = await client.call(tool, arguments)
        assert result.status == "ok", result
        return result.output

    systems = {_OURS: await over_mcp(stack, f"http://{service.http}/mcp", {"authorization": f"Bearer {key}"})}
    for name, peer in {_TOOLBOX: gateways.toolbox, _FORGE: gateways.contextforge}.items():
        systems[name] = await over_mcp(stack, *stack.enter_context(peer(environment, folder, plain)))
    return systems | {
        "Callwarden, gRPC": lambda size, n: output(size, n=n),
        "Callwarden, gRPC, API on HTTPS": lambda size, n: output(f"{size}_tls", n=n),
        "Python tool, gRPC, proxy": lambda size, n: output("fetch", url=f"{plain}/{size}?n={n}"),
        "Python tool, gRPC, proxy, HTTPS": lambda size, n: output("fetch", url=f"{secure}/{size}?n={n}"),
    }


async def checked(call, size, number):
    began = time.perf_counter()
    web_site.check(size, number, await call(size, number))
    return (time.perf_counter() - began) * 1000


async def in_turns(systems, size):
    times = {name: [] for name in systems}
    for _ in range(_ROUNDS):
        for name, call in systems.items():
            for number in range(_WARM_UP):
                await checked(call, size, number)
            end = time.monotonic() + _TURN_SECONDS
            while time.monotonic() < end:
                times[name].append(await checked(call, size, _WARM_UP + len(times[name])))
    return times


async def report(folder, environment):
    async with contextlib.AsyncExitStack() as stack:
        systems = await start(stack, folder, environment)
        print("| Answer | System | p10 / p50 / p99 ms | Calls/s, 8 clients | Our speed over MCP | Target |")
        print("|---" * 6 + "|")
        for size in web_site.SIZES:
            times = await in_turns(systems, size)
            for name, call in systems.items():
                rate = await timing.measure(functools.partial(checked, call, size), ["throughput"])
                cuts = statistics.quantiles(times[name], n=100, method="inclusive")
                spread = " / ".join(f"{cuts[each - 1]:.2f}" for each in (10, 50, 99))
                ratio = cuts[49] / statistics.median(times[_OURS])
                versus = f"{ratio:.2f}x | {_TARGETS[name]}x" if name in _TARGETS else " | "
                print(f"| {size} | {name} | {spread} | {rate['throughput']:.0f} | {versus} |", flush=True)


@click.command()
@click.option(
    "--gateways",
    "environment",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    default=".tools/gateways",
    help="The environment of benchmarks/gateways.lock.",
)
def main(environment):
    # On the checkout's disk: a temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir=".tools") as name:
        asyncio.run(report(Path(name).resolve(), environment))


if __name__ == "__main__":
    main()
