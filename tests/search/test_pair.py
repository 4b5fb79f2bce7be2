import json

import pytest

from callwarden.client import CallwardenError
from tests.support.service import cli, serving

FILES = {
    "tools/a.yaml": """
        tools:
          - name: echo
            description: Repeat a number.
            risk: read
            sensitive: [pin]
            bind: {who: subject}
            parameters:
              type: object
              properties: {n: {type: integer}, pin: {type: string}, who: {type: string}}
            command: [cat]
          - {name: pay, description: Pay an invoice., risk: high, command: [cat]}
          - {name: read_invoice, description: Show an invoice., risk: read, command: [cat]}
          - {name: bi.revenue, description: Sum the takings., risk: read, command: [cat]}
          - {name: payroll, description: Pay the salaries., risk: read, tenants: [globex], command: [cat]}
          - {name: find_tools, description: Look in the shed., risk: read, tenants: [globex], command: [cat]}
    """
    + f"      - {{name: wordy, description: invoice {'word ' * 400}, risk: read, command: [cat]}}",
    "rego/own.rego": """
        package callwarden.rules

        deny contains "Not thirteen." if {
            input.tool.name == "echo"
            input.arguments.n == 13
        }
    """,
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("pair"), FILES) as started:
        yield started


@pytest.fixture(scope="module")
def client(service):
    return service.client()


def names(result):
    return [tool["name"] for tool in result.output["tools"]]


def test_search_is_over_what_the_caller_may_use(service, client):
    assert [tool.name for tool in client.search_tools("pay the salaries")] == ["pay"]
    assert service.client("globex").search_tools("pay the salaries")[0].name == "payroll"
    assert service.client("acme", "ann", ["auditor"]).search_tools("pay") == []
    assert {"find_tools", "call_tool"}.isdisjoint(tool.name for tool in client.list_tools())


@pytest.mark.parametrize(("query", "limit"), [(" ", 5), ("a" * 20_001, 5), ("pay", 51)], ids=range(3))
def test_bounds(client, query, limit):
    with pytest.raises(CallwardenError, match="1 to"):
        client.search_tools(query, limit)
    assert client.call("find_tools", {"query": query, "limit": limit}).status == "invalid"


def test_find_tools_gives_definitions_and_is_audited(service, client):
    result = client.call("find_tools", {"query": "repeat"})
    [found] = result.output["tools"]
    assert (found["name"], list(found["parameters"]["properties"])) == ("echo", ["n", "pin"])
    [record] = service.audit(call_id=result.call_id)
    assert (record["tool"], record["details"]["sent"]) == ("find_tools", {"query": "repeat"})
    assert client.call("find_tools", {"query": "zebra"}).output["advice"]


def test_a_definition_is_whole_or_left_out(client):
    result = client.call("find_tools", {"query": "invoice word"}, max_output_bytes=1000)
    assert (sorted(names(result)), result.output["left_out"]) == (["pay", "read_invoice"], ["wordy"])


def test_a_workspaces_own_tool_keeps_its_name(service):
    assert service.client("globex").call("find_tools", {"query": "saw"}).output == {"query": "saw"}


@pytest.mark.parametrize("arguments", [{"n": 2**70, "pin": "s3cret"}, f'{{"n": {2**70}, "pin": "s3cret"}}'])
def test_call_tool_is_a_call_of_the_real_tool(service, client, arguments):
    result = client.call("call_tool", {"name": "echo", "arguments": arguments})
    assert (result.output, list(result.repairs)) == ({"n": 2**70, "pin": "s3cret", "who": "bot"}, [])
    records = service.audit(call_id=result.call_id)
    assert {record["tool"] for record in records} == {"echo"}
    assert "s3cret" not in json.dumps(records)


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"name": "echo", "arguments": {"n": 13}}, "policy_denied"),
        ({"name": "echo", "arguments": {"n": "many"}}, "wrong_type"),
        ({"name": "echo", "arguments": '{"n": 1'}, "truncated_json"),
        ({"name": "echo", "arguments": {"who": "boss"}}, "bound_field"),
        ({"name": "payroll"}, "unknown_tool"),
        ({"name": "call_tool", "arguments": {"name": "echo"}}, "nested_call"),
        ({"name": "echo", "pin": "s3cret"}, "unknown_field"),
    ],
)
def test_refusals(service, client, given, code):
    result = client.call("call_tool", given)
    assert result.error.code == code
    [record] = service.audit(call_id=result.call_id, tenant="acme")
    assert "s3cret" not in json.dumps(record)


def test_repairs_apply_to_the_real_arguments(client):
    result = client.call("call_tool", {"name": "echo", "arguments": {"n": "5"}})
    assert (result.output["n"], len(result.repairs)) == (5, 1)
    assert list(client.call("call_tool", {"name": "echo"}).repairs) == []


def test_approval_is_of_the_real_tool(service, client):
    held = client.call("call_tool", {"name": "pay", "arguments": {"invoice": 7}})
    assert held.status == "pending_approval"
    service.client("acme", "ann", ["approver"]).approve(held.call_id)
    assert client.wait(held.call_id, 20).output == {"invoice": 7}


def test_a_subset_bounds_both(client):
    only = ["find_tools", "call_tool", "read_invoice"]
    assert names(client.call("find_tools", {"query": "invoice"}, only=only)) == ["read_invoice"]
    assert client.call("call_tool", {"name": "read_invoice"}, only=only).status == "ok"
    assert client.call("call_tool", {"name": "echo"}, only=only).error.code == "tool_not_allowed"
    assert client.call("find_tools", {"query": "invoice"}, only=[]).error.code == "tool_not_allowed"


def test_nothing_is_found_that_a_subset_would_refuse(client):
    assert names(client.call("find_tools", {"query": "invoice"}, only=["find_tools", "call_tool"])) == []


@pytest.mark.parametrize("allowed", ["bi.revenue", "bi_revenue_hce4eacb4"])
def test_a_model_finds_and_calls_by_published_names(client, allowed):
    def turn(tool, **arguments):
        call = {"name": tool, "arguments": arguments}
        return client.run_turn("mcp", [call], only=["find_tools", allowed]).results[0]

    assert names(turn("find_tools", query="takings")) == ["bi_revenue_hce4eacb4"]
    assert turn("call_tool", name="bi_revenue_hce4eacb4").status == "ok"
    assert turn("call_tool", name="echo").error.code == "tool_not_allowed"
    assert names(client.call("find_tools", {"query": "takings"})) == ["bi.revenue"]


def test_a_disabled_tool_or_caller_finds_nothing(service):
    client = service.client("initech")
    cli("disable", "tool", "pay", "--tenant", "initech", "-w", service.root, check=True)
    assert names(client.call("find_tools", {"query": "pay"})) == []
    assert client.search_tools("pay") == []
    assert client.call("call_tool", {"name": "pay"}).error.code == "disabled"
    cli("disable", "tenant", "initech", "-w", service.root, check=True)
    assert client.call("find_tools", {"query": "invoice"}).error.code == "disabled"
