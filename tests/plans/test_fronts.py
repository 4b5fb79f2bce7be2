import asyncio
import json
import urllib.request

import pytest

from callwarden import AsyncClient
from tests.plans.workspace import plan, step

PLAN = plan(step("a", "add", {"a": 1, "b": 2}), step("b", "add", {"a": "${a}", "b": 4}), result="${b}")


@pytest.mark.parametrize("format", ["openai", "openai-responses", "anthropic", "gemini", "mcp"])
def test_run_plan_is_offered_only_on_request(client, format):
    assert "run_plan" not in json.dumps(client.tools_for(format))
    assert "for_each" in json.dumps(client.tools_for(format, plans=True))
    named = client.tools_for(format, only=["run_plan"])
    assert (
        "for_each" in json.dumps(named),
        [each.code for each in named.notes if each.code == "unknown_tool"],
    ) == (True, [])


def test_a_models_turn(client):
    def turn(given):
        block = {"type": "tool_use", "id": "u1", "name": "run_plan", "input": given}
        [message] = client.run_turn("anthropic", {"role": "assistant", "content": [block]}).messages
        return json.loads(message["content"][0]["content"])

    assert turn(PLAN)["result"] == 7
    failed = turn(plan(PLAN["steps"][0], step("b", "fail")))
    assert [each["code"] for each in failed["error"]["more"]] == ["broken", "step_output"]
    assert turn({"resume": failed["call_id"], "steps": PLAN["steps"][1:]})["result"] == {"b": 7}


def test_mcp(service, key, approver):
    def ask(method, headers=None, **params):
        sent = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        sent |= {"accept": "application/json", "mcp-protocol-version": "2025-06-18", **(headers or {})}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        with urllib.request.urlopen(
            urllib.request.Request(f"http://{service.http}/mcp", body, sent)
        ) as reply:
            return json.load(reply)["result"]

    assert "run_plan" not in json.dumps(ask("tools/list"))
    assert "run_plan" in [each["name"] for each in ask("tools/list", {"callwarden-plans": "true"})["tools"]]
    assert ask("tools/call", name="run_plan", arguments=PLAN)["structuredContent"]["result"] == 7
    waiting = ask("tools/call", name="run_plan", arguments=plan(step("a", "pay", {"label": "by mcp"})))
    call_id = waiting["_meta"]["callwarden/call_id"]
    approver.approve(service.connect(api_key=key).get_task(f"t{call_id}").call_id)
    ended = ask("tools/call", name="get_call_result", arguments={"call_id": call_id})
    assert ended["structuredContent"]["result"] == {"a": "by mcp"}


def test_the_async_client(service, key):
    async def run():
        async with AsyncClient(service.grpc, api_key=key) as client:
            return (await client.check_plan(PLAN)).status, (await client.run_plan(PLAN)).output["result"]

    assert asyncio.run(run()) == ("ok", 7)
