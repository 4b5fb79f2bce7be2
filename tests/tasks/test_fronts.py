"""Tasks over WebSocket and MCP."""

import json
import subprocess

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.mcp.support import LEGACY, Raw, told
from tests.mcp.test_conformance import adding_key
from tests.support.node import node_modules
from tests.support.service import cli, eventually
from tests.tasks.workspace import reports

DECLARED = {
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}
}


def socket(service, task_id, key=None, query="", **options):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    url = f"ws://{service.http}/tasks/{task_id}/events{query}"
    return connect(url, additional_headers=headers, proxy=None, **options)


def refusal(connection):
    while "error" not in (message := json.loads(connection.recv(20))):
        pass
    with pytest.raises(ConnectionClosedError):
        connection.recv(20)
    assert connection.close_code == 4000 + message["error"]["status"]
    return message["error"]["status"]


def test_a_socket_that_drops_goes_on_from_its_last_event(service, client, key):
    task = client.submit("count", {"steps": 3, "pause": 0.4})
    with socket(service, task.id, key) as first:
        seen = [json.loads(first.recv(20)) for _ in range(3)]
    with socket(service, task.id, query=f"?after={seen[-1]['event']}") as second:
        second.send(json.dumps({"authorization": f"Bearer {key}"}))
        seen += map(json.loads, second)
    assert [each["event"] for each in seen] == [each.event for each in client.watch_task(task)]
    assert seen[-2]["progress"] == {"done": 3, "total": 3, "message": " step 3"}
    assert (seen[-1]["status"], seen[-1]["result"]["output"]["counted"]) == ("ok", 3)


def test_a_socket_tells_only_the_owner(service, client, key):
    task = client.submit("count")
    for who, query, status in (
        ("cw_wrong", "", 401),
        (service.key(subject="other"), "", 404),
        (key, "?after=x", 400),
    ):
        with socket(service, task.id, who, query) as connection:
            assert refusal(connection) == status
    with socket(service, task.id) as connection:
        connection.send("hello")
        assert refusal(connection) == 401
    with pytest.raises(InvalidStatus, match="403"):
        socket(service, task.id, key, origin="https://elsewhere.example")


def test_a_revoked_key_ends_its_stream(service, client, key, request):
    task = reports(client, client.submit("count", {"pause": 100}))
    with socket(service, task.id, key) as connection:
        connection.recv(20)
        assert cli("keys", "revoke", "-w", service.root, key).returncode == 0
        assert refusal(connection) == 401
    assert service.client(subject=request.node.name).cancel_task(task).status == "cancelled"


def about(raw, method, task_id, meta=DECLARED):
    return raw.ask(f"tasks/{method}", {"taskId": task_id}, meta, headers={"mcp-name": task_id}).json()


def completed(raw, task):
    return eventually(
        lambda: (now := about(raw, "get", task["taskId"])["result"])["status"] != "working" and now
    )


@pytest.fixture
def raw(service, key):
    return Raw(service, key)


def test_a_long_tool_gives_a_task_only_to_a_client_that_takes_them(raw, service, key):
    assert raw.call("patient")["resultType"] == "complete"
    assert raw.call("greet", meta=DECLARED)["resultType"] == "complete"
    assert "taskId" not in Raw(service, key, LEGACY).call("patient", meta=DECLARED)
    task = raw.call("patient", meta=DECLARED)
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    ended = completed(raw, task)
    assert ended["result"]["structuredContent"] == raw.call("patient")["structuredContent"]
    assert ended["ttlMs"] > 86_400_000
    assert about(raw, "get", task["taskId"], {})["error"]["code"] == -32021
    assert about(Raw(service, service.key(subject="other")), "get", task["taskId"])["error"]["code"] == -32602


def test_an_mcp_task_shows_progress_and_can_be_cancelled(raw):
    task = raw.call("count", {"steps": 2, "pause": 100, "label": "mcp"}, meta=DECLARED)
    eventually(lambda: about(raw, "get", task["taskId"])["result"]["statusMessage"] == "1/2 mcp step 1")
    assert about(raw, "cancel", task["taskId"])["result"]["resultType"] == "complete"
    assert completed(raw, task)["status"] == "cancelled"


def test_failures_and_refusals_are_results(raw):
    ended = completed(raw, raw.call("fail", meta=DECLARED))
    assert (ended["status"], ended["result"]["isError"]) == ("completed", True)
    refused = raw.call("count", {"steps": "many"}, meta=DECLARED)
    assert (refused["resultType"], told(refused)["error"]["code"]) == ("complete", "wrong_type")


def test_a_held_call_becomes_a_task_that_its_client_cannot_approve(raw, approver, effects):
    task = raw.call("pay", {"label": "by mcp"}, meta=DECLARED)
    assert raw.call("pay", {"label": "by mcp"}, meta=DECLARED)["taskId"] == task["taskId"]
    assert "result" in about(raw, "update", task["taskId"])
    call_id = eventually(
        lambda: about(raw, "get", task["taskId"])["result"]["_meta"].get("callwarden/call_id")
    )
    assert effects["by mcp"] == 0
    approver.approve(call_id)
    assert (completed(raw, task)["result"]["isError"], effects["by mcp"]) == (False, 1)


def test_a_call_on_the_line_passes_its_tools_words_on(raw):
    arguments = {"name": "count", "arguments": {"pause": 2.5, "label": "line"}}
    assert "1/1 line step 1" in raw.ask("tools/call", arguments, {"progressToken": 1}).text


# The others need a tool that asks the client something, breaks the protocol, or refuses clients without tasks.
# Of the checks left out, one wants a string that is not written as JSON, and one a tool that breaks the protocol.
@pytest.mark.parametrize(
    ("scenario", "others"),
    [
        ("capability-negotiation", ()),
        ("wire-fields", ()),
        ("request-state-removal", ()),
        ("request-headers", ["tasks-headers-tolerate-mcp-method-on-tools-call"]),
        ("lifecycle", ["sep-2663-tasks-get-status-failed"]),
        ("dispatch-and-envelope", ()),
    ],
)
def test_conformance(service, key, tmp_path, scenario, others):
    with adding_key(service.http, key) as url:
        command = [node_modules() / ".bin/conformance", "server", "--url", url, "-o", tmp_path]
        subprocess.run([*command, "--scenario", f"tasks-{scenario}"], capture_output=True, timeout=150)
    checks = json.loads(next(tmp_path.rglob("checks.json")).read_text())
    faults = {
        each["id"]: each.get("errorMessage") for each in checks if each["status"] in ("FAILURE", "WARNING")
    }
    assert faults.keys() == set(others), faults
    assert any(each["status"] == "SUCCESS" for each in checks)
