from tests.plans.workspace import faults, plan, statuses, step


def failing(label):
    return plan(
        step("done", "note", {"label": label}),
        step("broken", "fail", after=["done"]),
        step("later", "echo", {"value": "${broken}"}),
        step("aside", "add", {"a": 1, "b": 1}),
    )


def test_a_failure_says_what_finished_and_the_rest_can_be_revised(client, effects):
    failed = client.run_plan(failing("first"))
    assert failed.status == "failed"
    assert statuses(failed) == {"done": "ok", "broken": "failed", "later": "not_run", "aside": "ok"}
    assert faults(failed)[:2] == [("plan_failed", ""), ("broken", "steps[1]")]
    assert f'"resume": "{failed.call_id}"' in failed.error.message
    assert 'done gave "first"' in failed.error.message

    result = client.run_plan(
        plan(step("later", "echo", {"value": "${done} ${aside}"}), resume=failed.call_id)
    )
    assert result.output["result"] == {"later": "first 2"}
    assert result.output["steps"]["done"] == failed.output["steps"]["done"]
    assert effects["first"] == 1


def test_the_whole_plan_may_be_sent_again_but_a_finished_step_cannot_change(client, effects):
    whole = failing("whole")
    whole["resume"] = client.run_plan(whole).call_id
    changed = client.run_plan(whole | {"steps": [step("done", "note", {"label": "other"})]})
    assert faults(changed) == [("step_finished", "steps[0].id")]
    whole["steps"][1] = step("broken", "echo", {"value": 7})
    whole["steps"].append(step("renamed", "note", {"label": "whole"}))
    assert client.run_plan(whole).output["result"]["later"] == 7
    assert effects["whole"] == 1


def test_a_loop_goes_on_with_the_items_that_are_left(client, effects):
    loop = step("notes", "note", {"label": "${item}"}, for_each=["i1", "forbidden", "i2", "i2"])
    failed = client.run_plan(plan(loop))
    assert ("forbidden_label", "steps[0]") in faults(failed)
    again = client.run_plan({"resume": failed.call_id})
    assert again.status == "failed"
    revised = loop | {"for_each": ["i2", "i3", "i1", "i2", "i2"]}
    assert (
        client.run_plan(plan(revised, resume=again.call_id)).output["result"]["notes"] == revised["for_each"]
    )
    assert [effects[name] for name in ("i1", "i2", "i3", "forbidden")] == [1, 3, 1, 0]


def test_a_plan_goes_on_only_once_and_only_for_its_caller(service, client):
    failed = client.run_plan(failing("own"))
    for other in (service.client("acme", "other"), service.client("globex", "bot")):
        assert other.run_plan({"resume": failed.call_id}).error.code == "cannot_resume"
        assert other.wait(failed.call_id).error.code == "unknown_call"
    second = client.run_plan(plan(step("x", "echo"), resume=failed.call_id))
    third = client.run_plan(plan(step("y", "echo"), resume=failed.call_id))
    assert (second.status, third.error.code) == ("ok", "cannot_resume")
    assert second.call_id in third.error.message


def test_a_wrong_result_is_mended_without_a_call(client, effects):
    failed = client.run_plan(plan(step("a", "note", {"label": "mended"}), result="${a.text}"))
    assert ("expression_failed", "result") in faults(failed)
    assert client.run_plan({"resume": failed.call_id, "result": "${a}"}).output["result"] == "mended"
    assert effects["mended"] == 1


def test_a_rejected_step_stays_rejected(client, approver, effects):
    task = client.submit("run_plan", plan(step("a", "pay", {"label": "refused"})))
    approver.reject(
        next(each for each in client.watch_task(task) if each.status == "pending_approval").call_id
    )
    failed = client.wait_task(task).result
    assert statuses(client.run_plan({"resume": failed.call_id})) == statuses(failed) == {"a": "denied"}
    assert effects["refused"] == 0


def test_a_call_that_may_have_acted_runs_again_only_under_a_new_id(client, effects):
    spilling = step("a", "spill", {"label": "spilt"})
    again = client.run_plan({"resume": client.run_plan(plan(spilling)).call_id})
    assert (("not_repeated", "steps[0]") in faults(again), effects["spilt"]) == (True, 1)
    client.run_plan(plan(spilling | {"id": "b"}, resume=again.call_id))
    assert effects["spilt"] == 2


def test_a_finished_loop_cannot_be_given_more_to_do(client, effects):
    items = {"id": "items", "if": False, "value": ["more", "most"]}
    loop = step("each", "note", {"label": "${item}"}, join=True)
    loop["for_each"] = "${steps.items.status == 'ok' ? items : ['least']}"
    failed = client.run_plan(plan(items, loop, step("broken", "fail")))
    assert statuses(failed) == {"items": "skipped", "each": "ok", "broken": "failed"}
    result = client.run_plan(plan(items | {"if": True}, resume=failed.call_id), only=["run_plan"])
    assert effects["most"] == 0
    assert faults(result) == [("step_finished", "steps[0].id")]
    assert client.run_plan(plan(items, resume=failed.call_id)).status == "ok"
