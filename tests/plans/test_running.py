import asyncio
import json

import pytest

from callwarden.plans.evaluator import MAX_CPU_SECONDS, Evaluator
from callwarden_policy.errors import Invalid
from callwarden_sandbox.jail.usage import Usage
from tests.plans.workspace import faults, plan, statuses, step
from tests.support.service import cli, eventually

SALES = "SELECT month, sum(total) AS total FROM sales GROUP BY month ORDER BY month"


def value(client, *steps, **more):
    result = client.run_plan(plan(*steps, **more))
    assert result.status == "ok", result.error
    return result.output["result"]


def test_references_give_the_order(client):
    steps = step("c", "add", {"a": "${b}", "b": "${a}"}), step("b", "add", {"a": "${a}", "b": 10})
    assert value(client, *steps, step("a", "add", {"a": 1, "b": 2})) == {"c": 16}


def test_independent_steps_run_together_and_after_orders_them(client):
    steps = [step(name, "clock", {"pause": 0.5}) for name in "ab"]
    times = value(client, *steps, step("c", "clock", {"pause": 0}, after=["a", "b"]))
    assert max(times["a"][0], times["b"][0]) < min(times["a"][1], times["b"][1])
    assert times["c"][0] > max(times["a"][1], times["b"][1])


@pytest.mark.parametrize(("bound", "taken"), [(0.1, "alert"), (0.2, "calm")])
def test_a_branch_on_a_table(client, bound, taken):
    result = client.run_plan(
        plan(
            step("sales", "run_sql", {"sql": SALES}),
            {"id": "totals", "value": "${column(sales, 'total')}"},
            {"id": "fall", "value": "${(totals[0] - totals[1]) / totals[0]}"},
            step("alert", "echo", {"value": "Down ${round(fall * 100)}%"}, if_=f"fall > {bound}"),
            step("then", "echo", {"value": "${alert}"}),
            step("calm", "echo", {"value": "calm"}, if_=f"${{fall <= {bound}}}"),
            step("said", "echo", {"value": "${alert != null ? alert : calm}"}, join=True),
        )
    )
    other = "calm" if taken == "alert" else "alert"
    assert [statuses(result)[name] for name in (taken, other)] == ["ok", "skipped"]
    assert statuses(result)["then"] == statuses(result)["alert"]
    assert result.output["result"]["said"] == {"alert": "Down 15%", "calm": "calm"}[taken]


def test_for_each_row_with_merged_tables(client):
    query = {
        "sql": "SELECT total FROM sales WHERE region = :r ORDER BY 1",
        "parameters": {"r": "${item.region}"},
    }
    assert value(
        client,
        step("regions", "run_sql", {"sql": "SELECT DISTINCT region FROM sales ORDER BY lower(region)"}),
        step("totals", "run_sql", query, for_each="${regions}", merge="${output}"),
        result="${totals.rows}",
    ) == [[550], [600], [300], [400]]


def test_for_each_keeps_order_and_takes_an_empty_list(client):
    arguments = {"value": "${index}:${item}", "pause": "${item}"}
    steps = step("some", "echo", arguments, for_each=[0.3, 0]), step("none", "fail", for_each="${[]}")
    assert value(client, *steps) == {"some": ["0:0.3", "1:0"], "none": []}


@pytest.mark.parametrize(("more", "count", "most"), [({"parallel": 1}, 3, 1), ({}, 12, 8)])
def test_parallelism_is_bounded(client, more, count, most):
    loop = step("times", "clock", {"pause": 0.3 if count > 3 else 0.05}, for_each=[0] * count, **more)
    times = value(client, loop)["times"]
    assert min(2, most) <= max(sum(a <= began < b for a, b in times) for began, _ in times) <= most


def test_paging_and_its_bound(client):
    paging = step(
        "all", "pages", while_="output.next != null", next={"cursor": "${output.next}"}, merge="output.items"
    )
    assert value(client, paging) == {"all": [0, 1, 2, 3, 4]}
    assert value(client, paging | {"max_iterations": 3}) == {"all": [0, 1, 2, 3, 4]}
    cut = client.run_plan(plan(paging | {"max_iterations": 2}))
    assert ("iteration_limit", "steps[0].max_iterations") in faults(cut)


def test_too_many_items_make_no_call(client, effects):
    result = client.run_plan(
        plan(step("a", "note", {"label": "many"}, for_each="${[1, 2, 3]}", max_iterations=2))
    )
    assert (result.status, effects["many"]) == ("failed", 0)


def test_an_output_is_never_an_expression(client):
    text = {"value": "$${1 + 1}"}
    steps = step("a", "echo", text), step("b", "echo", {"value": ["${a}", "<${a}>"]})
    loop = step("c", "echo", {"value": "${item}"}, for_each="${b}")
    assert value(client, *steps, loop) == {"c": ["${1 + 1}", "<${1 + 1}>"]}


def test_integers_stay_exact(client):
    steps = step("huge", "echo", {"value": {"n": 2**70 + 1}}), step("big", "echo", {"value": 2**53 + 1})
    assert value(client, *steps, result=["${huge.n}", "${big + 2}"]) == [2**70 + 1, 2**53 + 3]


def test_an_output_above_the_inline_limit_is_whole(client):
    big = step("big", "large", {"count": 4000, "width": 1000})
    assert value(client, big, result="${size(big.texts)}") == 4000
    result = client.run_plan(plan(big))
    assert (
        len(json.loads(b"".join(client.download(result.artifacts[-1].id)))["result"]["big"]["texts"]) == 4000
    )


def test_merged_output_is_bounded(client):
    result = client.run_plan(plan(step("big", "large", {"count": 1, "width": 2_900_000}, for_each=[0] * 6)))
    assert ("output_limit", "steps[0].merge") in faults(result)


def test_call_ids_and_files(client):
    result = client.run_plan(
        plan(
            step("sum", "add", {"a": 1, "b": 2}),
            step("file", "export", {"text": "${steps.sum.call_id}"}),
            result="${steps.file.artifacts[0].id}",
        )
    )
    assert [each.id for each in result.artifacts] == [result.output["result"]]
    assert client.wait(b"".join(client.download(result.artifacts[0].id)).decode()).output == 3


def test_a_costly_expression_stops_and_stalls_nobody(client):
    doubling = "".join(f"cel.bind(x{n + 1}, x{n} + x{n}, " for n in range(20)) + "size(x20)" + ")" * 20
    steps = (
        step("x", "large", {"count": 200, "width": 10_000}),
        {"id": "x0", "value": "${x.texts[0]}"},
        {"id": "nested", "value": "${x.texts.map(a, x.texts.map(b, x.texts.map(c, 1)))}"},
        {"id": "grown", "value": f"${{{doubling}}}"},
    )
    task = client.submit("run_plan", plan(*steps))
    assert client.call("add", {"a": 1, "b": 1}).output == 2
    found = faults(client.wait_task(task).result)
    assert {("expression_failed", "steps[2].value"), ("expression_limit", "steps[3].value")} <= set(found)


def test_a_step_waits_for_approval_while_others_go_on(client, approver, effects):
    steps = step("paid", "pay", {"label": "held"}), step("told", "note", {"label": "${paid} told"})
    result = client.run_plan(plan(*steps, step("other", "note", {"label": "meanwhile"})))
    assert (result.status, result.error.code) == ("running", "step_awaits_approval")
    eventually(lambda: effects["meanwhile"])
    task = eventually(lambda: (t := client.get_task(f"t{result.call_id}")).status == "pending_approval" and t)
    assert task.call_id in result.error.message
    assert (effects["held"], effects["held told"]) == (0, 0)
    approver.approve(task.call_id)
    assert client.wait(result.call_id).output["result"] == {"told": "held told", "other": "meanwhile"}
    assert (effects["held"], effects["held told"]) == (1, 1)


def test_cancelling_withdraws_a_held_step(client, effects):
    task = client.submit(
        "run_plan", plan(step("a", "note", {"label": "before"}), step("b", "pay", {"label": "${a} never"}))
    )
    eventually(lambda: client.get_task(task).status == "pending_approval")
    result = client.cancel_task(task).result
    assert (task.kind, result.status, statuses(result)) == (
        "plan",
        "cancelled",
        {"a": "ok", "b": "cancelled"},
    )
    assert effects["before never"] == 0


def test_a_repeat_has_no_second_effect_but_reads_afresh(client, effects):
    writing = plan(step("a", "note", {"label": "once"}))
    first, second = client.run_plan(writing), client.run_plan(writing)
    assert (second.call_id, second.replayed, effects["once"]) == (first.call_id, True, 1)
    reading = step("a", "clock", {"pause": 0})
    assert value(client, reading) != value(client, reading)


def test_the_command_line_reads_yaml(service, key, tmp_path):
    text = (
        "steps:\n  - id: a\n    tool: echo\n    arguments:\n      value: ${1 + 2}\nresult: >\n  ${a\n  * 2}\n"
    )
    (tmp_path / "plan.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": key}
    ran = cli("plans", "run", tmp_path / "plan.yaml", env=env)
    assert (ran.returncode, json.loads(ran.stdout)["output"]["result"]) == (0, 6), ran.stderr
    refused = cli("plans", "check", "-", env=env, input="steps: [{id: a, tool: ad}]")
    assert refused.returncode == 1
    assert "Did you mean 'add'" in refused.stdout


def test_computed_values_are_bounded_together(client):
    steps = [
        {"id": f"v{n}", "value": "${[big, big, big, big, big]}", "after": [f"v{n - 1}" if n else "big"]}
        for n in range(5)
    ]
    result = client.run_plan(plan(step("big", "large", {"count": 1, "width": 2_900_000}), *steps))
    assert ("output_limit", "steps[5].value") in faults(result)


def test_outputs_used_at_once_are_bounded(client):
    steps = [step(f"s{n}", "large", {"count": 1, "width": 2_900_000}) for n in range(12)]
    result = client.run_plan(plan(*steps, result=[f"${{size(s{n})}}" for n in range(12)]))
    assert ("expression_limit", "result") in faults(result)


def test_a_plan_that_has_used_its_cpu_enters_no_jail():
    spent = Usage(cpu_seconds=MAX_CPU_SECONDS + 1)
    with pytest.raises(Invalid, match="60 s of CPU"):
        asyncio.run(Evaluator(None).run("acme", "scope", "fill", {"field": "result"}, spent=spent))


def test_an_expression_is_stopped_when_it_has_used_its_cpu(service, client):
    """Each turn scans two megabytes, and none keeps any memory."""
    big = step("big", "large", {"count": 1, "width": 2_000_000})
    scans = "${cel.bind(t, big.texts[0], turns.exists(n, t.matches('^(x|y)*[a-w](x|y)*$')))}"
    turns = {"id": "turns", "value": [0] * 9000}
    task = client.submit("run_plan", plan(big, turns, {"id": "spin", "value": scans}), run_id="spin")
    assert ("expression_limit", "steps[2].value") in faults(client.wait_task(task).result)
    assert 4 < client.report_usage("spin").cpu_seconds < 12
    assert client.run_plan(plan({"id": "next", "value": "${1 + 1}"})).output["result"] == {"next": 2}
