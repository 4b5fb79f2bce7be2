"""A workspace for the MCP tests, and ways to talk to it."""

import contextlib
import itertools
import json
import sys

import httpx
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

MODERN, LEGACY = "2026-07-28", "2025-11-25"
BIG = 9007199254740995
FILES = {
    "callwarden.yaml": """
        sources:
          shop: {path: orders.csv, tenants: [acme]}
        mcp: {max_output_bytes: 5000, origins: ["https://chat.example"]}
    """,
    "orders.csv": "id\n1\n",
    "tools/shop.yaml": """
        tools:
          - {name: run_sql, risk: read, sql: {source: shop, free_form: true}}
          - {name: shop.echo, risk: read, command: [cat], parameters: {type: object, properties: {any: true}}}
          - name: regional
            risk: read
            roles: [agent]
            command: [cat]
            parameters: {type: object, properties: {region: {type: string, x-mcp-header: Region}}}
    """,
    "tools/things.py": '''
        import datetime, decimal, time
        from pydantic import BaseModel
        from callwarden_sandbox import Context, ToolError, tool

        class Line(BaseModel):
            price: decimal.Decimal
            day: datetime.date
            pair: tuple[int, str]

        class Order(BaseModel):
            lines: list[Line]
            note: str | None = None

        def some_lines(count):
            return [Line(price="1.10", day="2026-01-02", pair=(n, "x")) for n in range(count)]

        @tool(risk="read", display_name="Add")
        def add(a: int, b: int = 0) -> int:
            """Add two numbers."""
            return a + b

        @tool(risk="read")
        def order(count: int) -> Order:
            if count < 0:
                raise ToolError("There is no such order.")
            return Order(lines=some_lines(count))

        @tool(risk="read")
        def lines(count: int) -> list[Line] | None:
            return some_lines(count) or None

        @tool(risk="read")
        def whoami(ctx: Context) -> dict:
            return {"tenant": ctx.tenant, "end_user": ctx.end_user}

        @tool(risk="low", repeatable=True)
        def stamp(ctx: Context) -> str:
            return ctx.call_id

        @tool(risk="high")
        def refund(amount: int) -> int:
            """Refund a payment."""
            return amount

        @tool(risk="read", tenants=["globex"])
        def secret_plan() -> str:
            return "globex only"

        @tool(risk="read")
        def save(ctx: Context, media_type: str, size: int = 4) -> str:
            ctx.save_file("file", b"\\xff" * size, media_type)
            return "saved"

        @tool(risk="read")
        def nap(seconds: float) -> str:
            time.sleep(seconds)
            return "awake"
    ''',
}
_ids = itertools.count(1)


def message(method, params=None, version=MODERN, meta=None):
    envelope = {"protocolVersion": version, "clientCapabilities": {"elicitation": {}}}
    envelope = {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
    params = (params or {}) | {"_meta": (envelope if version >= MODERN else {}) | (meta or {})}
    return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}


class Raw:
    """Requests as a test writes them."""

    def __init__(self, service, key, version=MODERN, path="/mcp"):
        self.url, self.version = f"http://{service.http}{path}", version
        self.headers = {
            "authorization": f"Bearer {key}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": version,
        }

    def post(self, sent, headers=None, text=None, timeout=40):
        params = sent.get("params", {})
        routing = {"mcp-method": sent["method"], "mcp-name": params.get("name", params.get("uri", "-"))}
        headers = self.headers | routing | (headers or {})
        return self.send("POST", content=text or json.dumps(sent), headers=headers, timeout=timeout)

    def send(self, method, **options):
        with httpx.Client(verify=False, trust_env=False) as client:  # Plain HTTP: loading roots is slow.
            return client.request(method, self.url, **{"headers": self.headers} | options)

    def ask(self, method, params=None, meta=None, **options):
        return self.post(message(method, params, self.version, meta), **options)

    def result(self, method, params=None, **options):
        return self.ask(method, params, **options).json()["result"]

    def call(self, name, arguments=None, **options):
        return self.result("tools/call", {"name": name, "arguments": arguments}, **options)

    def names(self):
        return [tool["name"] for tool in self.result("tools/list")["tools"]]

    def initialize(self):
        hello = {
            "protocolVersion": self.version,
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        self.headers["mcp-session-id"] = self.ask("initialize", hello).headers["mcp-session-id"]
        return self


def told(result):
    """The JSON that the model reads."""
    return json.loads(result["content"][0]["text"])


def bridge(service, key, *options):
    env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": key}
    return {"command": sys.executable, "args": ["-m", "callwarden", "mcp", *options], "env": env}


@contextlib.asynccontextmanager
async def official(service, key, transport="http", **options):
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as http:
        if transport == "http":
            server = streamable_http_client(f"http://{service.http}/mcp", http_client=http)
        else:
            server = StdioServerParameters(**bridge(service, key))
        async with Client(server, **options) as client:
            yield client
