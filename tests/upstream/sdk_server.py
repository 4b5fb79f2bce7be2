"""A server on the official SDK, which speaks 2026-07-28 over HTTP."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("sdk")


@server.tool()
def place(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], ctx: Context
) -> list[str]:
    return [region, ctx.request_context.protocol_version]


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
