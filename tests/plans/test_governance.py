import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.plans.workspace import FILES, PUBLISHED, faults, plan, statuses, step
from tests.support.effects import counted_effects
from tests.support.service import eventually, serving

CHAIN = [step(f"s{n}", "add", {"a": f"${{s{n - 1}}}" if n else 0, "b": 1}) for n in range(4)]


def held(client, result):
    return next(t for t in client.watch_task(f"t{result.call_id}") if t.status == "pending_approval").call_id


def test_resolved_arguments_meet_the_schema_and_policy(client):
    result = client.run_plan(
        plan(
            step("a", "echo", {"value": "forbid"}),
            step("b", "note", {"label": "${a}den"}),
            step("c", "add", {"a": "${a}", "b": 1}),
        )
    )
    assert statuses(result) == {"a": "ok", "b": "denied", "c": "invalid"}
    assert ("wrong_type", "steps[2].arguments.a") in faults(result)


def test_steps_count_against_the_runs_budget(service):
    result = service.client("acme", "thrifty").run_plan(plan(*CHAIN), run_id="r")
    assert list(statuses(result).values()) == ["ok", "ok", "denied", "not_run"]
    assert ("budget_exceeded", "steps[2]") in faults(result)


def test_a_plan_without_a_run_does_not_escape_its_callers_history(service):
    client = service.client("acme", "metered")
    assert [client.call("add", {"a": n, "b": 1}).status for n in range(4)] == ["ok"] * 3 + ["denied"]
    assert statuses(client.run_plan(plan(CHAIN[0]))) == {"s0": "denied"}


def test_the_audit_shows_one_run(service, client):
    result = client.run_plan(plan(*CHAIN[:2]))
    [ending] = service.audit(call_id=result.call_id, kind="outcome")
    ids = [each["call_id"] for each in result.output["steps"].values()]
    assert [each["calls"] for each in ending["details"]["steps"]] == [[each] for each in ids]
    assert {each["call_id"] for each in service.audit(run_id=ending["run_id"], kind="outcome")} == {
        result.call_id,
        *ids,
    }


def test_sensitive_arguments_are_nowhere_in_clear(service, client):
    word = "open-sesame-417"
    signing = step("a", "sign_in", {"user": "una", "password": word})
    assert client.run_plan(plan(signing)).status == "ok"
    assert client.run_plan(plan({"id": "w", "value": word}, step("b", "fail"))).status == "failed"
    assert client.run_plan(plan(signing, step("b", "nothing"))).status != "ok"
    entered = client.call("enter", {"who": "visible-una", "word": word})
    assert "visible-una" in json.dumps(service.audit(call_id=entered.call_id))
    assert word not in json.dumps(service.audit()) + service.log
    assert not any(word.encode() in file.read_bytes() for file in service.state.glob("*.*") if file.is_file())


def test_a_published_plan_is_a_tool(client):
    assert client.call("double_sum", {"a": 2}).output == 6
    assert client.call("double_sum", {"a": "x"}).error.code == "wrong_type"
    assert client.call("note_and_pay", {"label": "forbidden"}).error.code == "forbidden_label"
    first, second = (client.call("double_sum", {"a": 5}, idempotency_key="k") for _ in range(2))
    assert (second.call_id, second.replayed, second.output) == (first.call_id, True, 12)
    nested = client.run_plan(plan(step("a", "double_sum", {"a": "${item}"}, for_each=[1, 2])))
    assert nested.output["result"] == {"a": [4, 6]}


def test_a_published_plan_skips_no_approval(client, approver, effects):
    assert {each.name: each.risk for each in client.list_tools()}["note_and_pay"] == "high"
    result = client.call("note_and_pay", {"label": "bill"})
    assert (result.error.code, effects["bill"], effects["bill paid"]) == ("step_awaits_approval", 1, 0)
    assert client.call("note_and_pay", {"label": "bill"}).call_id == result.call_id
    approver.approve(held(client, result))
    assert client.wait(result.call_id).output == {"paid": "bill paid"}
    assert (effects["bill"], effects["bill paid"]) == (1, 1)


def test_a_plan_may_need_approval_itself(client, approver, effects):
    result = client.call("guarded", {"label": "whole plan"})
    assert (result.status, effects["whole plan"]) == ("pending_approval", 0)
    approver.approve(result.call_id)
    assert client.wait(result.call_id).output == {"noted": "whole plan"}


def test_cancelling_reaches_a_plan_within_a_plan(client, effects):
    task = client.submit("run_plan", plan(step("a", "note_and_pay", {"label": "inner"})))
    eventually(lambda: any(each.status == "pending_approval" for each in client.list_tasks()))
    client.cancel_task(task)
    assert client.wait_task(task, 20).status == "cancelled"
    eventually(lambda: not client.list_tasks(only_open=True))
    assert effects["inner paid"] == 0


def test_a_published_plan_gives_no_rights(service, client):
    assert "payroll" not in [each.name for each in client.list_tools()]
    refused = client.call("payroll")
    assert (refused.error.code, "salaries" in str(refused.error)) == ("unknown_tool", False)
    assert service.client("acme", "ana", ("agent", "analyst")).call("payroll").output == {
        "read": "the secret"
    }


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    settings = FILES["callwarden.yaml"] + "concurrency: {running: 1, running_per_tenant: 1}\n"
    with counted_effects(root) as effects, serving(root, FILES | {"callwarden.yaml": settings}) as service:
        yield service, effects


def test_plans_hold_no_place_while_their_steps_wait(small):
    client = small[0].client()
    nested = plan(step("a", "double_sum", {"a": 1}))
    with ThreadPoolExecutor(6) as pool:
        published = pool.map(lambda n: client.call("double_sum", {"a": n % 2}, timeout=30), range(4))
        written = pool.map(lambda _: client.run_plan(nested, timeout=30), range(2))
        assert [each.status for each in (*published, *written)] == ["ok"] * 6


def test_outputs_need_the_callers_present_rights(small):
    service, effects = small
    client, approver = (
        service.client("acme", "ana", ("agent", "analyst")),
        service.client("acme", "ann", ("approver",)),
    )
    steps = step("s", "salaries"), {"id": "copy", "value": "${s}"}
    ended = client.run_plan(plan(*steps))
    later = [step(f"n{name}", "note", {"label": f"${{{name}}}"}, after=["p"]) for name in ("s", "copy")]
    waiting = client.run_plan(plan(*steps, step("p", "pay", {"label": "x"}, after=["copy"]), *later))
    hide = 'package callwarden.rules\nhide contains {"code": "no", "message": "No."} if input.tool.name == "salaries"'
    assert not service.edit({"rego/hide.rego": hide})["problems"]
    approver.approve(held(client, waiting))
    for result in (
        client.wait(waiting.call_id),
        client.wait(ended.call_id),
        client.run_plan({"resume": ended.call_id}),
    ):
        assert (result.error.code, result.output) == ("rights_changed", None)
    assert effects["the secret"] == 0


def test_a_wrong_published_plan_does_not_load(small):
    service, _ = small
    wrong = {
        "itself": ("low", "{id: a, tool: itself}", "is a plan"),
        "general": ("low", "{id: a, tool: run_plan}", "is a plan"),
        "lowered": ("read", "{id: a, tool: pay, arguments: {label: x}}", "side effects"),
        "misspelt": ("read", "{id: a, tool: ad}", "Did you mean 'add'"),
        "short": ("read", "{id: a, tool: add, arguments: {a: 1}}", "plan.steps[0].arguments.b"),
        "unbound": ("read", "{id: a, value: '${input.x}'}", "no parameter 'x'"),
    }
    files = {
        f"tools/{name}.yaml": f"tools:\n  - {{name: {name}, risk: {risk}, plan: {{steps: [{text}]}}}}\n"
        for name, (risk, text, _) in wrong.items()
    }
    problems = service.edit(files | {"tools/published.yaml": PUBLISHED})["problems"]
    for name, (_, _, said) in wrong.items():
        assert any(each.startswith(f"tools/{name}.yaml:2") and said in each for each in problems), problems
    assert not wrong.keys() & {each.name for each in service.client().list_tools()}
