"""Workspace rules, reloading, and an OPA that misbehaves."""

import asyncio
import contextlib
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import psutil
import pytest

from callwarden import Unavailable, programs
from callwarden_policy.opa.checks import input_schema
from tests.support.issuer import http_server
from tests.support.service import cli, eventually, serving, write

PAY = """
    from callwarden_sandbox import tool

    @tool(risk="read", limits={"rows": 50})
    def pay(amount: int = 900, note: str = "") -> list:
        return [amount] * len(note)
"""
REASON = '{"code": "too_much", "message": "At most 500.", "field": "amount"}'
LIMIT = f"deny contains {REASON} if input.arguments.amount > 500"


def rules(*lines):
    return "\n".join(["package callwarden.rules", *lines])


FILES = {"tools/pay.py": PAY, "rego/pay.rego": rules(LIMIT)}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("policy"), FILES) as running:
        yield running


@pytest.fixture
def service(shared):
    if shared.health()["status"] != "ok" or (shared.root / "rego/pay.rego").read_text() != rules(LIMIT):
        assert shared.edit(FILES)["status"] == "ok"
    return shared


def opa_of(service):
    children = psutil.Process(service.process.pid).children()
    return next(child for child in children if child.name() == "opa")


def test_a_rule_denies_on_arguments_and_sees_defaults(service):
    client = service.client()
    assert client.call("pay", {"amount": 500}).status == "ok"
    for arguments in ({"amount": 501}, {}):
        result = client.call("pay", arguments)
        assert (result.status, result.error.code, result.error.field) == ("denied", "too_much", "amount")


def test_the_real_input_fits_the_schema_that_rules_are_checked_against(service):
    service.edit({"rego/pay.rego": rules('deny contains "Busy." if input.usage.run.calls > 1000')})
    details = service.audit(call_id=service.client().call("pay").call_id)[0]["details"]
    given = details["input"] | {"caller": details["caller"], "arguments": details["arguments"]}
    jsonschema_rs.validate(input_schema(), given)
    assert given.keys() | {"approver"} == input_schema()["properties"].keys()


def test_rules_set_limits_raise_risk_hide_and_hold(service):
    service.edit(
        {
            "rego/pay.rego": rules(
                'limits contains {"rows": 3, "cpu_seconds": 99999, "memory_mb": 600}',
                'limits contains {"rows": 100}',
                'risk contains "high" if input.arguments.amount == 1',
                'require_approval contains "Ask first." if input.arguments.amount == 2',
                'hide contains "Not for interns." if "intern" in input.caller.roles',
            )
        }
    )
    client = service.client()
    limits = service.audit(call_id=client.call("pay").call_id)[0]["details"]["decision"]["limits"]
    assert (limits["rows"], limits["cpu_seconds"], limits["memory_mb"], limits["processes"]) == (
        3,
        600,
        600,
        64,
    )
    assert client.call("pay", {"note": "four"}).error.code == "row_limit"
    assert client.call("pay", {"amount": 1}).status == "pending_approval"
    assert "Ask first." in client.call("pay", {"amount": 2}).error.message
    assert service.client(roles=["agent", "intern"]).list_tools() == []


@pytest.mark.parametrize(
    "rule",
    [
        'limits contains {"cpu_second": 1}',
        'limits contains {"rows": "3"}',
        'masks contains {"source": "nowhere", "table": "t", "column": "c", "mask": "null"} if input.arguments.amount',
        'row_filters contains "1 = 1" if input.arguments.amount',
        "deny contains 7 if input.arguments.amount",
        'deny contains "Not a number." if to_number(input.arguments.note) > 1',
    ],
)
def test_what_cannot_be_enforced_or_evaluated_refuses_the_call(service, rule):
    assert service.edit({"rego/pay.rego": rules(rule)})["status"] == "ok"
    result = service.client().call("pay", {"note": "canary-text"})
    assert (result.status, result.error.code) == ("failed", "policy_error")
    assert result.call_id in service.log
    assert "canary-text" not in service.log


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (rules("deny contains 1 if {"), "rego/pay.rego:2"),
        (rules('deny[message] { message := "no" }'), "opa fmt --v0-v1"),
        (rules(LIMIT.replace("arguments.amount", "arguments.amout")), "Did you mean 'amount'?"),
        (rules(LIMIT, "test_it if false"), "rego/pay.rego:3: the test test_it fails"),
    ],
)
def test_a_broken_edit_keeps_the_last_good_revision(service, text, says):
    before = service.health()["policy_revision"]
    health = service.edit({"rego/pay.rego": text})
    assert (health["status"], health["ready"], health["policy_revision"]) == ("degraded", True, before)
    assert says in health["problems"][0]
    result = service.client().call("pay")
    assert (result.error.code, result.policy_revision) == ("too_much", before)


def test_renaming_a_parameter_cannot_switch_off_its_rule(service):
    client = service.client()
    assert service.edit({"tools/pay.py": PAY.replace("amount", "total")})["status"] == "degraded"
    assert client.call("pay", {"total": 900}).status == "invalid"
    assert client.call("pay", {"amount": 900}).status == "denied"
    assert service.edit({"rego/pay.rego": rules(LIMIT.replace("amount", "total"))})["status"] == "ok"
    assert client.call("pay", {"total": 900}).error.code == "too_much"


def test_calls_during_an_edit_see_one_whole_revision(service):
    client, done = service.client(), threading.Event()

    def call_on():
        seen = set()
        for _ in range(20_000):
            result = client.call("pay")
            seen.add((result.policy_revision, result.error.message if result.error else "ran"))
            if done.is_set():
                break
        return seen

    with ThreadPoolExecutor(1) as threads:
        calling = threads.submit(call_on)
        revision = service.edit(
            {"rego/pay.rego": rules(), "rego/moved.rego": rules(LIMIT.replace("At most", "Up to"))}
        )
        after = client.call("pay")
        done.set()
    assert (after.policy_revision, after.error.message) == (revision["policy_revision"], "Up to 500.")
    assert {message for _, message in calling.result()} <= {"At most 500.", "Up to 500."}
    eventually(lambda: service.audit(kind="policy_loaded")[-1]["revision"] == after.policy_revision)
    service.edit({"rego/moved.rego": None})


def test_opa_is_closed_to_others_and_restarted(service):
    client, opa = service.client(), opa_of(service)
    assert opa.net_connections("inet") == []
    opa.kill()
    opa_gone = client.call("pay")
    assert opa_gone.error.code in ("policy_unavailable", "too_much")
    eventually(lambda: client.call("pay", {"amount": 1}).status == "ok")
    assert opa_of(service).pid != opa.pid


def test_without_a_good_policy_the_service_is_not_ready(start):
    service = start(FILES | {"rego/pay.rego": "package"})
    client = service.client()
    assert service.get("/readyz")[0] == 503
    assert (client.call("pay").error.code, client.call("pay").error.retryable) == ("policy_unavailable", True)
    with pytest.raises(Unavailable):
        client.list_tools()
    assert service.edit(FILES)["ready"]
    assert client.call("pay").error.code == "too_much"


@contextlib.contextmanager
def external_opa(bundle):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        asyncio.run(programs.opa()),
        "run",
        "-s",
        "--skip-version-check",
        f"--addr=127.0.0.1:{port}",
        "-b",
        bundle,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_an_external_opa(start, tmp_path):
    made = cli("policy", "bundle", "-w", write(tmp_path / "workspace", FILES), tmp_path / "bundle.tar.gz")
    with external_opa(tmp_path / "bundle.tar.gz") as url:
        service = start({"callwarden.yaml": f"opa: {{url: '{url}'}}"})
        eventually(lambda: service.health()["ready"])
        client = service.client()
        assert client.call("pay").error.code == "too_much"
        assert client.call("pay", {"amount": 1}).policy_revision in made.stdout
        assert "policy bundle" in service.edit({"rego/pay.rego": rules()})["problems"][0]

        misspelt = start({"callwarden.yaml": f"opa: {{url: '{url}', package: calwarden}}"})
        assert "calwarden/access is undefined" in misspelt.health()["problems"][0]
        assert "is undefined" in misspelt.log
    assert client.call("pay", {"amount": 1}).error.code == "policy_unavailable"


ALLOW = {
    "revision": "r",
    "effect": "allow",
    "reasons": [],
    "risk": "read",
    "approval": {"approvers": 1, "mfa": False},
    "obligations": {},
}
MALFORMED = [
    (200, {}),
    (200, {"result": {}}),
    (200, {"result": True}),
    (200, {"result": {"allow": "false"}}),
    (200, {"result": ALLOW | {"effect": "alow"}}),
    (200, {"result": ALLOW | {"revision": ""}}),
    (200, {"result": ALLOW | {"obligations": {"notify": ["someone"]}}}),
    (200, b""),
    (200, b"<html>"),
    (500, {"result": ALLOW}),
]


def test_only_a_well_formed_allow_runs_a_call(start):
    decision = None

    def answer(path, body):
        tools = [{"hidden": [], "obligations": {}}] * body.count(b'"version"')
        return decision if "/decision" in path else (200, {"result": {"revision": "r", "tools": tools}})

    with http_server(answer) as url:
        client = start({"tools/pay.py": PAY, "callwarden.yaml": f"opa: {{url: '{url}'}}"}).client()
        for decision in MALFORMED:
            result = client.call("pay")
            assert (result.status, result.error.code) == ("failed", "policy_error"), decision
        decision = (200, {"result": ALLOW})
        assert client.call("pay").status == "ok"
