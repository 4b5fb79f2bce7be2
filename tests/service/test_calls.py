"""The pipeline, as an agent runtime sees it."""

import asyncio
import json

import pytest

from callwarden import AsyncClient, CallwardenError, Unauthenticated
from tests.support.service import serving

FILES = {
    "tools/shop.py": '''
        from typing import Literal
        from callwarden_sandbox import Context, ToolError, tool

        @tool(risk="read", display_name="Echo", category="demo", labels=["harmless"])
        def echo(text: str, times: int = 1, case: Literal["upper", "lower"] = "lower") -> dict:
            """Repeat a text."""
            return {"text": getattr(text, case)() * times, "times": times}

        @tool(risk="read", bind={"user": "end_user", "region": "attributes.region"})
        def whoami(user: str, region: str, ctx: Context) -> list:
            return [ctx.tenant, ctx.subject, user, region]

        @tool(risk="read", tenants=["globex"])
        def globex_report(secret_parameter: int) -> int:
            return 1

        @tool(risk="read", roles=["finance"])
        def payroll() -> int:
            return 2

        @tool(risk="high")
        def refund(amount: float) -> float:
            raise AssertionError("must not run")

        @refund.rule
        def positive(amount):
            if amount <= 0:
                raise ToolError("The amount must be above 0.", field="amount")

        @tool(risk="critical")
        def deploy() -> None:
            raise AssertionError("must not run")
    ''',
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("calls"), FILES) as running:
        yield running


@pytest.fixture(scope="module")
def client(service):
    return service.client()


def test_a_call_returns_its_output_and_revision(service, client):
    result = client.call("echo", {"text": "Hi", "times": 2}, tool_call_id="call_1")
    assert (result.status, result.output, result.error) == ("ok", {"text": "hihi", "times": 2}, None)
    assert (result.policy_revision, result.tool_call_id) == (service.health()["policy_revision"], "call_1")


def test_large_integers_are_exact(client):
    assert client.call("echo", '{"text": "", "times": 9007199254740995}').output["times"] == 9007199254740995


def test_all_faults_come_at_once(client):
    result = client.call("echo", {"txet": "a", "times": "two", "case": "uper"})
    faults = {fault.field: fault for fault in result.error.faults}
    assert (result.status, result.error.retryable) == ("invalid", False)
    assert {field: fault.code for field, fault in faults.items()} == {
        "text": "missing_field",
        "txet": "unknown_field",
        "times": "wrong_type",
        "case": "invalid_choice",
    }
    assert (faults["case"].accepted, faults["case"].nearest) == (["upper", "lower"], "upper")
    assert faults["txet"].nearest == "text"


def test_a_repaired_call_runs_and_says_what_was_repaired(service, client):
    result = client.call("echo", {"text": "Hi", "times": "2", "case": None})
    assert (result.status, result.output) == ("ok", {"text": "hihi", "times": 2})
    assert {(each.code, each.field) for each in result.repairs} == {
        ("decoded_string", "times"),
        ("dropped_null", "case"),
    }
    details = service.audit(call_id=result.call_id)[0]["details"]
    assert (details["sent"]["times"], details["arguments"]["times"], len(details["repairs"])) == ("2", 2, 2)


def test_a_repaired_call_is_the_same_call_as_its_clean_spelling(client):
    held = client.call("refund", "{'amount': '31',}")
    assert (held.status, held.arguments) == ("pending_approval", {"amount": 31})
    assert client.call("refund", {"amount": 31}).call_id == held.call_id
    assert client.check("refund", {"amount": "-7"}).error.code == "business_rule"


def test_a_misspelt_tool_gets_the_nearest_name(client):
    result = client.call("ecoh", {})
    assert (result.status, result.error.code, result.error.nearest) == ("invalid", "unknown_tool", "echo")


@pytest.mark.parametrize("hidden", ["globex_report", "payroll"])
def test_a_tool_one_may_not_use_looks_like_one_that_does_not_exist(service, client, hidden):
    real, absent = client.call(hidden, {"wrong": 1}), client.call("nothing_like_it", {"wrong": 1})
    assert real.status == absent.status == "denied"
    assert repr(real.error).replace(hidden, "X") == repr(absent.error).replace("nothing_like_it", "X")
    assert hidden not in repr(client.call(hidden[:-1]).error.faults).replace(repr(hidden[:-1]), "")
    record = service.audit(call_id=real.call_id)[-1]  # Another tenant's tool is named only to operators.
    assert record["details"]["hidden_because"][0]["code"] in ("wrong_tenant", "missing_role")


@pytest.mark.parametrize(
    ("tenant", "role", "names"),
    [
        ("acme", "agent", "deploy echo refund whoami"),
        ("globex", "agent", "deploy echo globex_report refund whoami"),
        ("acme", "finance", "payroll"),
        ("acme", "auditor", ""),
    ],
)
def test_each_caller_is_listed_its_own_tools(service, tenant, role, names):
    assert [tool.name for tool in service.client(tenant, roles=[role]).list_tools()] == names.split()


def test_a_listed_tool_has_its_declaration(client):
    tools = {tool.name: tool for tool in client.list_tools()}
    echo = tools["echo"]
    assert (echo.display_name, echo.description, echo.category) == ("Echo", "Repeat a text.", "demo")
    assert (echo.risk, echo.labels, echo.input_schema["required"]) == ("read", ["harmless"], ["text"])
    assert tools["whoami"].input_schema["properties"] == {}


def test_bound_parameters_come_from_the_caller(service):
    client = service.client(delegate=True, attributes={"region": "eu"})
    assert client.for_user("ana").call("whoami").output == ["acme", "bot", "ana", "eu"]
    assert client.for_user("博文").call("whoami").output[2] == "博文"
    assert client.for_user("ana").call("whoami", {"user": "bo"}).error.code == "bound_field"
    assert (client.call("whoami").status, client.call("whoami").error.code) == ("denied", "identity_missing")


def test_only_a_delegating_key_names_an_end_user(service, client):
    with pytest.raises(Unauthenticated, match="--delegate"):
        client.for_user("ana").call("echo", {"text": "a"})
    assert service.audit(kind="delegation")[-1]["details"]["end_user"] == "ana"


@pytest.mark.parametrize(("tool", "arguments"), [("refund", {"amount": 5}), ("deploy", {})])
def test_high_and_critical_calls_are_held(service, client, tool, arguments):
    held = client.call(tool, arguments)
    assert (held.status, held.error.code, held.arguments) == (
        "pending_approval",
        "approval_required",
        arguments,
    )
    assert client.wait(held.call_id, timeout=0.1).status == "pending_approval"
    assert not service.audit(call_id=held.call_id, kind="outcome")
    for stranger in (service.client("globex"), service.client(subject="other")):
        assert stranger.wait(held.call_id, timeout=0).error.code == "unknown_call"


def test_check_judges_without_running(service, client):
    checked = client.check("echo", {"text": "a", "times": 2.0})
    assert (checked.status, checked.output) == ("ok", None)
    assert json.dumps(checked.arguments) == '{"text": "a", "times": 2, "case": "lower"}'
    assert [record["kind"] for record in service.audit(call_id=checked.call_id)] == ["check"]
    assert client.check("refund", {"amount": 7}).status == "pending_approval"
    assert client.check("refund", {"amount": -7}).error.code == "business_rule"


def test_business_rules_run_only_after_a_recorded_allow(service, client):
    records = service.audit(call_id=client.call("refund", {"amount": -1}).call_id)
    assert [(each["kind"], each["status"]) for each in records] == [
        ("access", "allowed"),
        ("decision", "invalid"),
    ]


@pytest.mark.parametrize(
    "options", [{"run_id": "x" * 257}, {"idempotency_key": "a\nb"}, {"max_output_bytes": 5}]
)
def test_a_field_past_its_bound_is_a_grpc_error(client, options):
    with pytest.raises(CallwardenError, match="INVALID_ARGUMENT"):
        client.call("echo", {"text": "a"}, **options)


def test_the_async_client_does_the_same(service):
    async def main(key):
        async with AsyncClient(service.grpc, api_key=key) as client:
            results = await asyncio.gather(*(client.call("echo", {"text": str(n)}) for n in range(40)))
            assert [result.output["text"] for result in results] == [str(n) for n in range(40)]
            assert (await client.check("echo", {})).status == "invalid"
            assert len(await client.list_tools()) == 4
            held = await client.call("deploy")
            assert (await client.wait(held.call_id, 0)).status == "pending_approval"

    asyncio.run(main(service.key()))


def test_metrics_have_no_label_that_a_caller_chose(service, client):
    client.call("echo", {"text": "a"})
    client.call("invented_by_a_model", run_id="run-invented")
    status, page = service.get("/metrics")
    assert status == 200
    assert 'callwarden_calls_total{status="ok",tool="echo"}' in page
    assert 'callwarden_stage_seconds_count{stage="policy"}' in page
    assert "invented" not in page
    assert "acme" not in page
