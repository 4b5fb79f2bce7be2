"""The trivial tool on FastMCP, with no protection. Runs in the peers' environment, on the port given."""

import sys

from fastmcp import FastMCP

server = FastMCP("peer")


@server.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


if __name__ == "__main__":
    options = {"log_level": "error", "uvicorn_config": {"access_log": False}}
    server.run("http", show_banner=False, host="127.0.0.1", port=int(sys.argv[1]), **options)
