"""Spans, as a collector on loopback receives them; metrics; and the log."""

import json

import grpc
import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from callwarden.v1 import tools_pb2, tools_pb2_grpc
from tests.support.service import cli, eventually, serving, write
from tests.support.sites import site

TOOLS = """
    import urllib.request
    from callwarden_sandbox import ToolError, tool

    @tool(risk="read", egress=["127.0.0.1:PORT"])
    def fetch(note: str):
        return urllib.request.urlopen("http://127.0.0.1:PORT/" + note).status

    @tool(risk="high")
    def refund(amount: int): return amount

    @tool(risk="read", cache_seconds=60)
    def cached(): return 1

    @tool(risk="read")
    def flaky(): raise ToolError("Busy.", code="busy", retryable=True)
"""
PARENT = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def w(tmp_path_factory):
    with site() as collector, site() as web:
        collector.on("/v1/traces", 200, b"")
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "CALLWARDEN_LOG_FORMAT": "json",
            "CALLWARDEN_LOG_CALLS": "1",
        }
        files = {"tools/t.py": TOOLS.replace("PORT", str(web.port))}
        with serving(tmp_path_factory.mktemp("traced"), files, env) as service:
            service.collector, service.web = collector, web
            yield service


def origin(number, **more):
    return {"traceparent": f"00-{number:032x}-{PARENT}-01", **more}


def spans_of(w, trace_id, calls=1):
    def arrived():
        batches = [ExportTraceServiceRequest.FromString(each.body) for each in w.collector.asked]
        spans = [s for b in batches for r in b.resource_spans for scope in r.scope_spans for s in scope.spans]
        found = [span for span in spans if span.trace_id.hex() == trace_id]
        return sum(span.name.startswith("execute_tool") for span in found) == calls and found

    return eventually(arrived)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_the_callers_trace_goes_on_through_policy_jail_and_egress(w):
    told = origin(1, conversation_id="c1", agent="helper", model="m-1", prompt_version="7")
    result = w.client().call("fetch", {"note": "private-words"}, origin=told, tool_call_id="t1")
    spans = {span.name: span for span in spans_of(w, f"{1:032x}")}
    whole, run, request = spans["execute_tool fetch"], spans["run"], spans["GET"]
    assert whole.parent_span_id.hex() == PARENT
    assert (spans["policy"].parent_span_id, run.parent_span_id) == (whole.span_id, whole.span_id)
    assert request.parent_span_id == run.span_id
    assert w.web.asked[-1].headers["traceparent"] == f"00-{1:032x}-{request.span_id.hex()}-01"
    assert (
        attributes(whole).items()
        >= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "fetch",
            "gen_ai.tool.call.id": "t1",
            "gen_ai.conversation.id": "c1",
            "gen_ai.agent.name": "helper",
            "gen_ai.request.model": "m-1",
            "gen_ai.prompt.version": "7",
            "callwarden.call.id": result.call_id,
        }.items()
    )
    assert not any(b"private-words" in each.body for each in w.collector.asked)


def test_a_refusal_is_an_error_span_and_the_audit_names_a_trace_that_began_here(w):
    result = w.client().call("what_a_model_wrote")
    [record] = w.audit(call_id=result.call_id)
    [whole] = [span for span in spans_of(w, record["trace_id"]) if span.name == "execute_tool"]
    assert (attributes(whole)["error.type"], whole.status.code) == (
        "unknown_tool",
        whole.status.STATUS_CODE_ERROR,
    )


def test_a_trace_can_come_as_metadata_and_outlasts_an_approval(w):
    metadata = [("authorization", f"Bearer {w.key()}"), *origin(2).items()]
    with grpc.insecure_channel(w.grpc) as channel:
        request = tools_pb2.CallRequest(tool="refund", arguments_json='{"amount": 2}')
        held = tools_pb2_grpc.ToolServiceStub(channel).Call(request, metadata=metadata).result
    w.client("acme", "boss", ["approver"]).approve(held.call_id)
    statuses = [attributes(span).get("callwarden.status") for span in spans_of(w, f"{2:032x}", calls=2)]
    assert list(filter(None, statuses)) == ["pending_approval", "ok"]


def test_metrics_count_what_happened(w):
    def samples():
        families = text_string_to_metric_families(w.get("/metrics")[1])
        return {
            (s.name.removeprefix("callwarden_"), *s.labels.values()): s.value
            for f in families
            for s in f.samples
        }

    before, client = samples(), w.client("globex")
    for name in ("cached", "cached", "flaky"):
        client.call(name, run_id="r")
    held = client.call("refund", {"amount": "3"})
    w.client("globex", "boss", ["approver"]).reject(held.call_id)
    client.call("refund", {"amount": "many"})
    client.report_usage("r", tokens=500)
    client.report_usage("r", tokens=250, outcome="answered")
    after = samples()
    expected = {
        ("calls_total", "invalid", "refund"): 1,
        ("repaired_calls_total", "refund"): 1,
        ("retries_total", "flaky"): 2,
        ("cache_lookups_total", "hit"): 1,
        ("cache_lookups_total", "miss"): 1,
        ("approvals_total", "requested"): 1,
        ("approvals_total", "rejected"): 1,
        ("approval_wait_seconds_count",): 1,
        ("tokens_total",): 750,
        ("runs_total", "answered"): 1,
        ("run_calls_sum",): 3,
        ("run_tokens_sum",): 750,
        ("stage_seconds_count", "run"): 3,
    }
    assert {key: after[key] - before.get(key, 0) for key in expected} == expected


def test_an_approval_that_expires_is_counted(start):
    service = start({"tools/t.py": TOOLS.replace("PORT", "1"), "callwarden.yaml": "approval_hours: 0.0001"})
    service.client().call("refund", {"amount": 1})
    assert eventually(
        lambda: 'callwarden_approvals_total{outcome="expired"} 1.0' in service.get("/metrics")[1]
    )


def test_from_outside_only_an_operator_sees_what_names_tools(w):
    def get(path, role=None):
        login = {"Authorization": f"Bearer {w.key(roles=[role])}"} if role else {}
        return requests.get(f"http://{w.http}{path}", headers={"X-Forwarded-For": "203.0.113.9", **login})

    assert get("/readyz").json() == get("/healthz", "admin").json() == {"status": "ok", "ready": True}
    assert [get("/metrics", role).status_code for role in (None, "admin", "operator")] == [403, 403, 200]
    assert get("/healthz", "operator").json()["tools"] == w.health()["tools"] == 4


def test_each_line_of_the_log_is_json(w):
    result = w.client().call("fetch", {"note": "private-words"}, run_id="r9", origin=origin(3))
    [line] = [each for each in map(json.loads, w.log.splitlines()) if each.get("call_id") == result.call_id]
    assert (
        line.items()
        >= {"level": "info", "tool": "fetch", "status": "ok", "run_id": "r9", "trace_id": f"{3:032x}"}.items()
    )
    assert "private-words" not in w.log


def test_a_protocol_that_is_not_spoken_is_named(tmp_path):
    with site() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        done = cli(
            "serve", "-w", write(tmp_path, {}), "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", env=env
        )
    assert (done.returncode, "http/protobuf" in done.stderr) == (1, True)
