"""Times mcp-server-motherduck over stdio with the official client. Runs in the peers' environment."""

import asyncio
import json
import os
import sys
from functools import partial
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks import timing, workloads


async def measure(database, options, modes):
    server = StdioServerParameters(
        command=str(Path(sys.executable).parent / "mcp-server-motherduck"),
        args=["--db-path", database, "--max-rows", "10000", "--max-chars", "100000000", *options],
        env={"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"},
    )
    with open(os.devnull, "w") as quiet:
        async with stdio_client(server, quiet) as streams, ClientSession(*streams) as session:
            await session.initialize()

            async def call(name, number):
                result = await session.call_tool("execute_query", {"sql": workloads.query(name, number)})
                workloads.check(name, number, json.loads(result.content[0].text)["rows"])

            return {name: await timing.measure(partial(call, name), modes[name]) for name in modes}


if __name__ == "__main__":
    # With its connection kept, the server gives concurrent calls each other's rows, so it has one client.
    kept = {"point query": timing.MODES[:2], "group by": timing.MODES[:1], "10,000 rows": timing.MODES[:1]}
    figures = {
        "motherduck, default": asyncio.run(measure(sys.argv[1], [], {"point query": timing.MODES})),
        "motherduck, connection kept": asyncio.run(
            measure(sys.argv[1], ["--no-ephemeral-connections"], kept)
        ),
    }
    print(json.dumps(figures))
