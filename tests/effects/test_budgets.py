import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden import CallwardenError
from callwarden.budgets import breaker, throttle
from callwarden_policy.errors import Denied, Failed, Fault
from tests.support.service import cli, eventually, serving

FILES = {
    "tools/work.py": """
        import time
        from callwarden_sandbox import ToolError, tool
        from world import effect

        @tool(risk="read")
        def work(n: int = 0, burn: float = 0, nap: float = 0) -> int:
            effect(f"work{n}")
            time.sleep(nap)
            end = time.process_time() + burn
            while time.process_time() < end:
                pass
            return n

        @tool(risk="low", repeatable=True)
        def refund(amount: float) -> None:
            pass

        @tool(risk="read")
        def fragile(error: str) -> None:
            raise {"outage": ConnectionError, "value": ValueError, "refusal": ToolError}[error]("No.")
    """,
    "rego/rules.rego": "package callwarden.rules",
}


@pytest.fixture
def agent(service, tenant):
    return service.client(tenant)


def rules(service, *lines):
    assert (
        service.edit({"rego/rules.rego": "\n".join(["package callwarden.rules", *lines])})["problems"] == []
    )


def code(result):
    return result.error.code if result.error else "ok"


def at_once(count, call):
    with ThreadPoolExecutor(8) as threads:
        return [code(result) for result in threads.map(call, range(count))]


def test_a_run_budget_holds_under_concurrent_calls_and_without_a_run_id(service, tenant, agent):
    service.edit(
        {"callwarden.yaml": (service.root / "callwarden.yaml").read_text() + "budgets: {run: {calls: 5}}"}
    )
    assert at_once(20, lambda n: agent.call("work", {"n": n}, run_id="r")).count("ok") == 5
    assert code(agent.check("work", run_id="r")) == code(agent.call("work")) == "budget_exceeded"
    assert (
        code(agent.call("work", run_id="next"))
        == code(service.client(tenant, "other").call("work", run_id="r"))
        == "ok"
    )


def test_a_caller_budget_covers_every_run(service, agent):
    rules(service, 'budgets contains {"caller": {"calls": 4}}', 'budgets contains {"caller": {"calls": 9}}')
    assert at_once(12, lambda n: agent.call("work", run_id=f"run{n}")).count("ok") == 4


@pytest.mark.parametrize(
    ("what", "step", "budget"), [("iterations", 1, 3), ("tokens", 100, 300), ("cost", 0.1, 0.3)]
)
def test_what_the_runtime_reports_is_budgeted(service, agent, what, step, budget):
    rules(service, f'budgets contains {{"run": {{"{what}": {budget}}}}}')
    for _ in range(3):
        totals = agent.report_usage("r", **{what: step})
    assert (getattr(totals, what), code(agent.call("work", run_id="r"))) == (budget, "ok")
    agent.report_usage("r", **{what: step})
    assert what in agent.call("work", run_id="r").error.message


@pytest.mark.parametrize("cost", [-1, float("nan"), 1e300])
def test_a_report_cannot_take_usage_back(agent, cost):
    with pytest.raises(CallwardenError, match="INVALID_ARGUMENT"):
        agent.report_usage("r", cost=cost)


def test_cpu_and_elapsed_time(service, agent):
    rules(service, 'budgets contains {"run": {"cpu_seconds": 0.1, "seconds": 2}}')
    assert code(agent.call("work", {"burn": 0.3}, run_id="cpu")) == "ok"
    assert "cpu seconds" in agent.call("work", run_id="cpu").error.message
    assert code(agent.call("work", run_id="time")) == "ok"
    assert "2 seconds" in eventually(lambda: agent.check("work", run_id="time").error).message


def test_a_run_that_goes_round_in_circles_is_stopped(agent):
    codes = [code(agent.call("work", {"n": n % 2}, run_id="r")) for n in range(102)]
    assert codes == ["ok"] * 100 + ["repeated_call"] * 2
    assert code(agent.call("work", {"n": 2}, run_id="r")) == "ok"


def test_the_defaults_let_a_script_make_thousands_of_calls(agent):
    assert set(at_once(3000, lambda _: agent.call("work"))) == {"ok"}


@pytest.mark.parametrize(
    ("whose", "another_caller", "another_tool"),
    [
        ("caller", "ok", "rate_limited"),
        ("tool", "rate_limited", "ok"),
        ("tenant", "rate_limited", "rate_limited"),
    ],
)
def test_rates(service, tenant, agent, whose, another_caller, another_tool):
    rules(service, f'budgets contains {{"{whose}": {{"calls_per_minute": 2}}}}')
    *allowed, refused = (agent.call("work") for _ in range(3))
    assert ([code(each) for each in allowed], refused.status, refused.error.retryable) == (
        ["ok", "ok"],
        "denied",
        True,
    )
    assert 0 < refused.error.retry_after_seconds <= 30
    assert code(service.client(tenant, "other").call("work")) == another_caller
    assert code(agent.call("refund", {"amount": 1})) == another_tool
    assert code(service.client(f"{tenant}-2").call("work")) == "ok"


def test_concurrency(service, effects, agent):
    rules(service, 'budgets contains {"tool": {"concurrent": 1}}')
    with ThreadPoolExecutor(1) as threads:
        threads.submit(agent.call, "work", {"n": -1, "nap": 2})
        eventually(lambda: effects["work-1"])
        assert code(agent.call("work")) == "concurrency_limit"
    assert code(agent.call("work")) == "ok"


@pytest.mark.parametrize(
    "lines",
    [
        ['charges contains {"name": "refunds", "amount": input.arguments.amount, "per": "tenant", "max": 1}'],
        [
            "import data.callwarden.usage",
            'charges contains {"name": "refunds", "amount": input.arguments.amount}',
            'deny contains "Too much." if usage.total(input.usage.tenant, "refunds") + input.arguments.amount > 1.001',
        ],
    ],
    ids=["as a maximum", "as a rule"],
)
def test_a_sum_holds_across_callers_and_two_processes(service, tenant, lines):
    rules(service, *lines)
    with serving(service.root) as second:
        clients = [each.client(tenant, name) for each in (service, second) for name in ("one", "two")]
        assert clients[0].call("refund", {"amount": 5}).status == "denied"
        assert at_once(40, lambda n: clients[n % 4].call("refund", {"amount": 0.1})).count("ok") == 10
        assert code(clients[0].call("refund", {"amount": -5})) == "policy_error"


def test_the_breaker_opens_for_outages_only_and_for_one_tenant(service, tenant, agent):
    for arguments in ({"error": "value"}, {"error": "refusal"}, {"wrong": 1}):
        assert "circuit_open" not in [code(agent.call("fragile", arguments)) for _ in range(12)]
    assert [code(agent.call("fragile", {"error": "outage"})) for _ in range(11)] == ["tool_crashed"] * 10 + [
        "circuit_open"
    ]
    assert code(service.client(f"{tenant}-2").call("fragile", {"error": "outage"})) == "tool_crashed"
    assert code(agent.call("work")) == "ok"


def test_breakers_and_buckets_recover_with_time(monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    circuits, buckets, rate = breaker.Breaker(), throttle.Throttle(), {("caller", "calls_per_minute"): 1}
    for _ in range(breaker.FAILURES):
        circuits.note("tool", Failed(Fault("tool_died", "")))
    buckets.enter({"caller": "bot"}, rate)
    clock[0] += 60
    circuits.check("tool")
    buckets.enter({"caller": "bot"}, rate)
    with pytest.raises(Failed):
        circuits.check("tool")  # Only one call tries at first.
    with pytest.raises(Denied):
        buckets.enter({"caller": "bot"}, rate)
    circuits.note("tool", None)
    circuits.check("tool")


@pytest.mark.parametrize("kind", ["tool", "key", "subject", "tenant"])
def test_a_switch_holds_at_once(service, tenant, kind):
    key = service.key(tenant)
    agent, bystander = service.connect(api_key=key), service.client(f"{tenant}-2")
    words = [
        "-w",
        service.root,
        kind,
        {"tool": "work", "key": key, "subject": "bot", "tenant": tenant}[kind],
        "--tenant",
        tenant,
    ]
    assert cli("disable", *words).returncode == 0
    assert (code(agent.call("work")), code(bystander.call("work"))) == ("disabled", "ok")
    assert "work" not in [tool.name for tool in agent.list_tools()]
    assert key not in cli("disabled", "-w", service.root).stdout
    assert cli("enable", *words).returncode == 0
    assert code(agent.call("work")) == "ok"
    assert len(service.audit(tenant=tenant, kind="disabled")) == 1


def test_the_example_holds_outbound_calls_after_personal_data(tmp_path):
    cli("init", tmp_path)
    with serving(tmp_path) as service:
        agent = service.client()
        assert code(agent.call("post_status", {"text": "Open."}, run_id="r")) == "ok"
        assert code(agent.call("run_sql", {"sql": "SELECT email FROM customers"}, run_id="r")) == "ok"
        assert agent.report_usage("r").labels == ["outbound", "personal_data"]
    with serving(tmp_path) as service:
        agent = service.client()
        for run_id in ("r", "new", None):
            assert (
                agent.call("post_status", {"text": f"In {run_id}."}, run_id=run_id).status
                == "pending_approval"
            )
        assert code(service.client(subject="other").call("post_status", {"text": "Open."})) == "ok"


def test_labels_are_written_when_a_call_starts(service, effects, agent):
    service.edit(
        {"tools/work.py": FILES["tools/work.py"].replace('risk="read"', 'risk="read", labels=["personal"]')}
    )
    rules(
        service,
        'deny contains "No." if { input.tool.name == "refund"; "personal" in input.usage.caller.labels }',
    )
    with ThreadPoolExecutor(1) as threads:
        threads.submit(agent.call, "work", {"n": -2, "nap": 2})
        eventually(lambda: effects["work-2"])
        assert agent.call("refund", {"amount": 1}).status == "denied"
