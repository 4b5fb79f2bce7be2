"""Speaks to a remote MCP server. The host keeps each caller's session, so any of their workers can go on with it."""

import json
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.mcp.client import Client
from callwarden_sandbox.mcp.results import encoded
from callwarden_sandbox.mcp.streamable import Remote
from callwarden_sandbox.runners.refusals import as_refusals


def load(settings: dict[str, Any]) -> worker.Runner:
    return _handle


@as_refusals()
def _handle(order: dict[str, Any], body: bytes) -> bytes:
    arguments = json.loads(body or b"{}")
    client = Client(remote := Remote(order, arguments))
    try:
        match order["do"]:
            case "connect":
                client.connect(stateless_first=True)
                return encoded([remote.revision, remote.session])
            case "list":
                return encoded(client.tools())
            case _:
                return client.call(order["tool"], arguments)
    finally:
        client.pass_on_changes()
