import pytest

from tests.plans.workspace import faults, plan, step

FIRST = step("first", "note", {"label": "too early"})
PAGING = {"while_": "output.next != null"}


def echo(value, **more):
    return step("b", "echo", {"value": value}, **more)


@pytest.mark.parametrize(
    ("wrong", "code", "field", "said"),
    [
        (step("b", "ad"), "unknown_tool", "tool", "Did you mean 'add'"),
        (step("b", "run_plan"), "nested_plan", "tool", ""),
        (step("b", "call_tool", {"name": "run_plan"}), "nested_plan", "tool", ""),
        (step("b", "add", {"a": "${first}"}), "missing_field", "arguments.b", ""),
        (step("b", "add", {"a": "${first}", "b": "x"}), "wrong_type", "arguments.b", ""),
        (step("b", "add", {"a": 1, "b": 1, "c": "${first}"}), "unknown_field", "arguments.c", ""),
        (step("b", "pages", next={"page": "${output.next}"}, **PAGING), "unknown_field", "next.page", ""),
        (step("b", "run_sql", {"sql": "SELECT '${first}'"}), "invalid_value", "arguments.sql", ":name"),
        (echo("${frist}"), "unknown_reference", "arguments.value", "Did you mean 'first'"),
        (echo("${steps.nope.call_id}"), "unknown_reference", "arguments.value", ""),
        (echo("${item}"), "unknown_reference", "arguments.value", "for_each"),
        (echo("${input.a}"), "unknown_reference", "arguments.value", ""),
        (echo(1, after=["nope"]), "unknown_reference", "after", ""),
        (echo("${b}"), "plan_cycle", "", "b > b"),
        (echo("${first +}"), "invalid_expression", "arguments.value", "not CEL"),
        (echo("${first"), "invalid_expression", "arguments.value", "never closed"),
        (echo("${len(first)}"), "invalid_expression", "arguments.value", "size"),
        (echo("${" + "1+" * 1000 + "1}"), "invalid_expression", "arguments.value", "2000"),
        (echo("${" + "[" * 900 + "]" * 900 + "}"), "invalid_expression", "arguments.value", ""),
        (echo(1, if_="${first} == 'x'"), "invalid_expression", "if", "one expression"),
        (echo(1, merge="output"), "invalid_step", "merge", ""),
        (echo(1, for_each=[1], max_iterations=1001), "invalid_value", "max_iterations", ""),
        (echo(1, for_each=[1], parallel=9), "invalid_value", "parallel", ""),
        (FIRST, "invalid_step", "id", ""),
        (step("list", "echo"), "invalid_step", "id", ""),
        ({"id": "b"}, "invalid_step", "tool", ""),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_wrong_plan_never_starts(client, effects, wrong, code, field, said):
    result = client.run_plan(plan(FIRST, wrong))
    assert (result.status, faults(result)) == ("invalid", [(code, f"steps[1].{field}".rstrip("."))])
    assert said in result.error.message
    assert effects["too early"] == 0


def test_every_fault_comes_at_once(client):
    result = client.check_plan(plan(step("a", "ad"), step("b", "add", {"a": "${c}"})))
    assert {code for code, _ in faults(result)} == {"unknown_tool", "missing_field", "unknown_reference"}


def test_the_size_of_a_plan_is_bounded(client):
    assert client.check_plan(plan(*(step(f"s{n}", "echo") for n in range(100)))).status == "ok"
    assert client.check_plan(plan(*(step(f"s{n}", "echo") for n in range(101)))).status == "invalid"
    loops = (step(f"s{n}", "echo", for_each="${[]}", max_iterations=1000) for n in range(3))
    assert client.check_plan(plan(*loops)).error.code == "plan_too_large"
    assert client.check_plan(plan(echo(["${1}"] * 1001))).error.code == "plan_too_large"
    assert client.check_plan({}).error.code == "missing_field"


def test_a_hidden_tool_is_like_none(client):
    hidden, missing = (client.run_plan(plan(step("a", name))) for name in ("salaries", "qqqqqqqq"))
    assert hidden.status == missing.status == "denied"
    assert hidden.error.message.replace("salaries", "qqqqqqqq") == missing.error.message
    assert hidden.error.accepted == missing.error.accepted


def test_steps_stay_within_the_runtimes_subset(client):
    only = ["run_plan", "echo"]
    assert client.run_plan(plan(echo(1)), only=only).status == "ok"
    assert client.run_plan(plan(FIRST), only=only).error.code == "tool_not_allowed"
    assert client.run_plan(plan(echo(1)), only=["echo"]).error.code == "tool_not_allowed"
