"""The official clients, which validate every result against the schema that they were listed."""

import asyncio
import json
import subprocess

import pytest

from tests.mcp.support import BIG, LEGACY, MODERN, bridge, official
from tests.support.node import NODE, node_modules
from tests.support.service import eventually

LINE = {"price": "1.10", "day": "2026-01-02", "pair": [0, "x"]}
WAYS = pytest.mark.parametrize(
    ("transport", "mode"), [(t, m) for t in ("http", "stdio") for m in ("auto", "legacy")]
)


@WAYS
def test_the_python_client(service, key, transport, mode):
    async def never(*_):
        raise AssertionError("the client was asked to decide something")

    async def use():
        async with official(service, key, transport, mode=mode, elicitation_callback=never) as client:
            assert client.protocol_version == (MODERN if mode == "auto" else LEGACY)
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert (tools["add"].title, tools["add"].annotations.read_only_hint) == ("Add", True)
            assert tools["refund"].annotations.destructive_hint

            async def output(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result
                return result.structured_content

            assert await output("add", a=BIG, b=4) == {"result": BIG + 4}
            table = await output("run_sql", sql=f"SELECT {BIG}::BIGINT AS n")
            assert (table["rows"], table["columns"][0]["type"]) == ([[str(BIG)]], "BIGINT")
            assert await output("order", count=1) == {"lines": [LINE], "note": None}
            assert await output("lines", count=0) == {"result": None}
            assert await output("regional", region="é") == {"region": "é"}
            assert (await client.call_tool("order", {"count": -1})).is_error

            large = await client.call_tool("lines", {"count": 500})
            page = large.structured_content["partial_output"]
            whole = json.loads((await client.read_resource(large.content[1].uri)).contents[0].text)
            following = await output(
                "read_artifact", artifact_id=page["artifact_id"], offset=page["next_offset"]
            )
            rows = page["rows"] + following["rows"]
            assert (len(whole), whole[: len(rows)]) == (500, rows)

            held = await client.call_tool("refund", {"amount": 7})
            call_id = held.meta["callwarden/call_id"]
            assert held.is_error
            assert f"call get_call_result with call_id {call_id}" in held.content[0].text
            waiting = await client.call_tool("get_call_result", {"call_id": call_id, "wait_seconds": 0})
            assert waiting.meta["callwarden/status"] == "pending_approval"
            service.client(subject="ann", roles=["approver"]).approve(call_id)
            assert await output("get_call_result", call_id=call_id) == {"result": 7}

    asyncio.run(use())


@WAYS
def test_cancelling_in_the_python_client_stops_the_tool(service, key, transport, mode):
    run = f"cancel-{transport}-{mode}"

    def statuses():
        return {record["status"] for record in service.audit(run_id=run)}

    async def use():
        async with official(service, key, transport, mode=mode) as client:
            call = asyncio.create_task(
                client.call_tool("nap", {"seconds": 25}, meta={"callwarden/run_id": run})
            )
            await asyncio.to_thread(eventually, statuses)
            call.cancel()
            await asyncio.to_thread(eventually, lambda: "cancelled" in statuses(), 10)
            assert (await client.call_tool("add", {"a": 1})).structured_content == {"result": 1}

    asyncio.run(use())


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(("package", "version"), [("client", MODERN), ("sdk", LEGACY)])
def test_the_typescript_clients(service, key, transport, package, version):
    node_modules()
    server = (
        {"url": f"http://{service.http}/mcp", "key": key} if transport == "http" else bridge(service, key)
    )
    calls = [("add", {"a": 2}), ("order", {"count": 1}), ("lines", {"count": 1}), ("lines", {"count": 0})]
    calls += [("order", {"count": -1}), ("refund", {"amount": 1}), ("order", {"count": 500})]
    printed = subprocess.run(
        ["node", NODE / "mcp_client.mjs"],
        input=json.dumps({"package": package, "server": server, "calls": calls}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=60,
    )
    seen = json.loads(printed.stdout)
    *outputs, failed, held, large = seen["results"]
    assert seen["version"] == version
    assert [each["structuredContent"] for each in outputs] == [
        {"result": 2},
        {"lines": [LINE], "note": None},
        {"result": [LINE]},
        {"result": None},
    ]
    assert (failed["isError"], held["_meta"]["callwarden/status"]) == (True, "pending_approval")
    assert large["structuredContent"]["partial_output"]["truncated"]
    assert len(json.loads(seen["linked"][0]["text"])["lines"]) == 500
