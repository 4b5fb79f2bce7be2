"""`callwarden mcp`, the stdio bridge."""

import contextlib
import functools
import os
import sys
from typing import TYPE_CHECKING

import click

from callwarden.cli.calling import with_client

if TYPE_CHECKING:
    from callwarden.client import Client


@click.command()
@click.option("--plans", flag_value="true", default="", help="List run_plan too.")
@click.option(
    "--tools",
    type=click.Choice(["all", "search"]),
    default="all",
    help="With search, list find_tools and call_tool in place of the tools.",
)
@click.option("--run-id", default="", help="Count the calls as one run, for budgets and the audit.")
@click.option("--agent", default="", help="A name for the MCP client, for the audit.")
@click.option("--max-output-bytes", type=click.IntRange(1000), help="Return larger outputs in pages.")
@with_client
def mcp(client: "Client", tools: str, **options: str | int | None) -> None:
    """Serve MCP on standard input and output, as a bridge to a running service."""
    from callwarden.fronts.mcp.bridge import Bridge
    from callwarden.v1.mcp_pb2 import RelayRequest
    from callwarden.v1.mcp_pb2_grpc import McpServiceStub

    if not (key := os.environ.get("CALLWARDEN_API_KEY", "").strip()):
        raise click.ClickException("Set CALLWARDEN_API_KEY to a key or a token.")
    options["end_user"] = client._exchanges.end_user
    usual = RelayRequest(search=tools == "search", options={k: str(v) for k, v in options.items() if v})
    metadata = (("authorization", f"Bearer {key}"),)
    relay = functools.partial(McpServiceStub(client._channel).Relay, metadata=metadata)
    # The client may close the output first, and then flushing sys.stdout at exit would fail.
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as out:
        Bridge(relay, usual, out).run(sys.stdin.buffer)
