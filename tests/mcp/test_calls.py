"""Tools, results and artifacts, with requests written by hand."""

import base64
import json
import time

import pytest

from callwarden.providers.names import published
from tests.mcp.support import BIG, LEGACY, MODERN, Raw, message, told
from tests.support.service import cli


def written(raw, name, arguments):
    sent = message("tools/call", {"name": name, "arguments": "@"}, raw.version)
    return raw.post(sent, text=json.dumps(sent).replace('"@"', arguments)).json()["result"]


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ('{"a": 1, "a": 2}', "invalid_json"),
        ('{"a": 1e999}', "invalid_json"),
        ('{"a": NaN}', "invalid_json"),
        ("[1]", "invalid_json"),
        ('{"a": ' + "[" * 40 + "]" * 40 + "}", "arguments_too_deep"),
        (json.dumps({"a": "x" * 1_100_000}), "arguments_too_large"),
        ("null", "missing_field"),
    ],
    ids=lambda value: value[:20],
)
def test_arguments_reach_validation_as_written(service, version, arguments, code):
    result = written(Raw(service, service.key(), version), "add", arguments)
    assert (result["isError"], told(result)["error"]["code"]) == (True, code)
    assert "structuredContent" not in result


def test_arguments_are_repaired_and_integers_stay_exact(raw):
    result = raw.call("add", {"a": str(BIG), "b": 4})
    assert (result["structuredContent"], result["content"][0]["text"]) == ({"result": BIG + 4}, str(BIG + 4))
    assert [repair["field"] for repair in result["_meta"]["callwarden/repairs"]] == ["a"]
    assert raw.call("add", '{"a": 3}')["structuredContent"] == {"result": 3}


def test_a_name_is_published_as_providers_accept_it(raw):
    [tool] = [each for each in raw.result("tools/list")["tools"] if each.get("title") == "shop.echo"]
    assert (tool["name"].isidentifier(), tool["inputSchema"]["properties"]) == (True, {"any": {}})
    value = {"any": [None, {"n": None, "big": BIG, "text": "a\nb\u2028"}]}
    for name in (tool["name"], "shop.echo"):
        assert raw.call(name, value)["structuredContent"] == value


def test_each_caller_has_their_own_list_and_loses_it_at_once(service, raw, key):
    other = Raw(service, service.key("globex"))
    assert ("secret_plan" in other.names(), "secret_plan" in raw.names()) == (True, False)
    assert ("run_sql" in other.names(), "run_sql" in raw.names()) == (False, True)
    assert told(raw.call("secret_plan"))["error"]["code"] == "unknown_tool"
    assert [each.call("whoami")["structuredContent"]["tenant"] for each in (raw, other)] == ["acme", "globex"]
    listed = raw.ask("tools/list")
    hints = listed.json()["result"]
    assert (listed.headers["cache-control"], hints["cacheScope"], hints["ttlMs"]) == (
        "no-store",
        "private",
        0,
    )
    assert cli("keys", "revoke", "-w", service.root, key).returncode == 0
    assert raw.ask("tools/list").status_code == 401


def test_a_hidden_tool_does_not_show_by_its_mirrored_headers(service, raw):
    asked = {"name": "regional", "arguments": {"region": "eu"}}
    assert raw.ask("tools/call", asked).status_code == 400
    stranger = Raw(service, service.key(roles=["auditor"]))
    assert told(stranger.result("tools/call", asked))["error"]["code"] == "unknown_tool"


def test_a_hidden_tool_does_not_give_away_its_own_name(service):
    error = told(Raw(service, service.key(roles=["auditor"])).call(published("shop.echo")))["error"]
    assert (error["code"], "shop.echo" in repr(error)) == ("unknown_tool", False)


def test_the_search_pair_on_request(service, key):
    raw = Raw(service, key, path="/mcp?tools=search")
    assert raw.names() == ["find_tools", "call_tool", "get_call_result", "read_artifact"]
    assert (
        raw.call("find_tools", {"query": "refund a payment"})["structuredContent"]["tools"][0]["name"]
        == "refund"
    )
    assert raw.call("call_tool", {"name": "add", "arguments": {"a": BIG}})["structuredContent"] == {
        "result": BIG
    }
    assert (
        told(raw.call("call_tool", {"name": "refund", "arguments": {"amount": 1}}))["status"]
        == "pending_approval"
    )
    assert Raw(service, key, path="/mcp?tools=serch").ask("tools/list").status_code == 400


def test_a_client_cannot_approve_its_call_or_read_that_of_another(service):
    raw = Raw(service, service.key(subject="both", roles=["agent", "approver", "admin"]))
    asked = {"name": "refund", "arguments": {"amount": 5}}
    call_id = told(raw.result("tools/call", asked))["call_id"]
    consent = {"inputResponses": {"approve": {"action": "accept", "content": {}}}, "requestState": call_id}
    again = raw.result("tools/call", asked | consent)
    assert (again["resultType"], told(again)["status"], told(again)["call_id"]) == (
        "complete",
        "pending_approval",
        call_id,
    )
    assert not [name for name in raw.names() if "approv" in name]
    fetch = {"call_id": call_id, "wait_seconds": 0}
    assert told(Raw(service, service.key()).call("get_call_result", fetch))["error"]["code"] == "unknown_call"
    service.client(subject="ann", roles=["approver"]).reject(call_id, "No.")
    assert told(raw.call("get_call_result", fetch))["status"] == "denied"
    assert told(raw.call("get_call_result", {}))["error"]["code"] == "missing_field"


def test_options_come_in_headers_or_meta(service):
    raw = Raw(service, service.key(subject="portal", delegate=True))
    trace = "00-" + "a" * 32 + "-" + "b" * 16 + "-01"
    headers = {"callwarden-end-user": "zoë".encode(), "callwarden-run-id": "r1", "traceparent": trace}
    assert raw.call("whoami", headers=headers)["structuredContent"]["end_user"] == "zoë"
    meta = {
        "callwarden/end_user": "kim",
        "callwarden/run_id": "r2",
        "callwarden/model": "m-1",
        "traceparent": trace,
    }
    assert raw.call("whoami", meta=meta)["structuredContent"]["end_user"] == "kim"
    assert "a" * 32 in repr(service.audit(run_id="r1"))
    assert all(text in repr(service.audit(run_id="r2")) for text in ("a" * 32, "m-1"))
    mixed = raw.ask("tools/call", {"name": "whoami"}, meta, headers=headers)
    assert "another end user" in mixed.json()["error"]["message"]

    first, repeat, other = (raw.call("stamp", meta={"callwarden/idempotency_key": each}) for each in "aab")
    assert first["structuredContent"] == repeat["structuredContent"] != other["structuredContent"]
    assert repeat["_meta"]["callwarden/replayed"]
    assert (
        raw.call("stamp", headers={"idempotency-key": "b"})["structuredContent"] == other["structuredContent"]
    )


@pytest.mark.parametrize(
    ("meta", "advice"),
    [
        ({"callwarden/end_user": "kim"}, "--delegate"),
        ({"callwarden/end_user": ""}, "empty"),
        ({"callwarden/enduser": "kim"}, "end_user"),
        ({"callwarden/run_id": ["r"]}, "string"),
        ({"callwarden/run_id": "r" * 300}, "256"),
        ({"callwarden/max_output_bytes": 5}, "1000"),
        ({"callwarden/max_output_bytes": "many"}, "whole number"),
    ],
)
def test_bad_options_are_refused(raw, meta, advice):
    assert advice in raw.ask("tools/call", {"name": "whoami"}, meta).json()["error"]["message"]


def test_artifacts_are_resources_of_their_caller(service, raw, key):
    _, picture, link = raw.call("save", {"media_type": "image/png"})["content"]
    [contents] = raw.result("resources/read", {"uri": link["uri"]})["contents"]
    assert base64.b64decode(picture["data"]) == base64.b64decode(contents["blob"]) == b"\xff" * 4
    for stranger in (Raw(service, service.key()), Raw(service, service.key("globex"), LEGACY)):
        error = stranger.ask("resources/read", {"uri": link["uri"]}).json()["error"]
        assert error["code"] == (-32602 if stranger.version == MODERN else -32002)
        page = stranger.call("read_artifact", {"artifact_id": link["uri"].rpartition("/")[2]})
        assert told(page)["error"]["code"] == "unknown_artifact"
    oldest = Raw(service, key, "2024-11-05").call("save", {"media_type": "audio/wav"})
    assert ([block["type"] for block in oldest["content"]], len(told(oldest)["artifacts"])) == (["text"], 1)


def test_a_large_artifact_is_read_in_pages(raw):
    _, link = raw.call("save", {"media_type": "image/png", "size": 9_000_000})["content"]
    assert "?offset=0" in raw.ask("resources/read", {"uri": link["uri"]}).json()["error"]["message"]
    [last] = raw.result("resources/read", {"uri": link["uri"] + "?offset=8999997"})["contents"]
    assert json.loads(last["text"]) == {"base64": "////"}


def test_5000_tools_come_in_pages_and_may_take_a_built_in_name(start):
    tools = [{"name": f"t{n:04}", "risk": "read", "command": ["cat"]} for n in range(4999)]
    tools.append({"name": "get_call_result", "risk": "high", "command": ["cat"]})
    service = start({"tools/many.yaml": json.dumps({"tools": tools})})
    raw = Raw(service, service.key())
    raw.names()
    names, page, began = [], {}, time.monotonic()
    while not names or "nextCursor" in page:
        page = raw.result("tools/list", {"cursor": page["nextCursor"]} if page else {})
        names += [tool["name"] for tool in page["tools"]]
    assert time.monotonic() - began < 10
    assert sorted(names) == sorted(
        [*(each["name"] for each in tools), "callwarden_get_call_result", "read_artifact"]
    )
    held = told(raw.call("get_call_result"))
    assert "call callwarden_get_call_result" in held["error"]["message"]
    fetched = raw.call("callwarden_get_call_result", {"call_id": held["call_id"], "wait_seconds": 0})
    assert told(fetched)["status"] == "pending_approval"
