"""What a waiting plan needs outlasts the retention times, which then run from its end."""

import time

import pytest

from tests.plans.workspace import FILES, plan, statuses, step
from tests.support.effects import counted_effects
from tests.support.service import eventually, serving

KEPT_SECONDS = 4
BRIEF = f"result_hours: {KEPT_SECONDS / 3600:.6f}\nartifact_hours: {KEPT_SECONDS / 3600:.6f}\n"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("waiting")
    files = FILES | {"callwarden.yaml": FILES["callwarden.yaml"] + BRIEF}
    with counted_effects(root) as effects, serving(root, files) as service:
        yield service, effects


def held_call(client, result):
    assert result.error.code == "step_awaits_approval"
    return client.get_task(f"t{result.call_id}").call_id


def outlast():
    time.sleep(KEPT_SECONDS + 1.5)


def test_outputs_and_files_wait_with_the_plan(service, client, approver):
    result = client.run_plan(
        plan(
            step("file", "export", {"text": "figures"}),
            step("noted", "note", {"label": "shared"}),
            step("inner", "double_sum", {"a": 1}),
            step("paid", "pay", {"label": "late"}, after=["file", "noted", "inner"]),
            result="${noted} ${inner} ${paid}",
        )
    )
    held = held_call(client, result)
    repeat = client.submit("note", {"label": "shared"})  # Its end must not start the plan's clock.
    assert repeat.replayed
    assert client.wait_task(repeat).status == "ok"
    outlast()
    part = service.audit(tool="add", kind="outcome")[0]["call_id"]
    assert client.wait(part).status == "ok"  # The inner plan's result is released through it.
    approver.approve(held)
    ended = client.wait(result.call_id)
    assert ended.output["result"] == "shared 4 late"
    [file] = ended.artifacts
    assert b"".join(client.download(file.id)) == b"figures"
    assert file.expires_at > service.audit(call_id=held, kind="outcome")[0]["time"]

    outlast()
    eventually(lambda: client.wait(part).status == "expired")
    eventually(lambda: client.wait(ended.output["steps"]["noted"]["call_id"]).status == "expired")
    with pytest.raises(Exception, match="no such artifact"):
        list(client.download(file.id))


def test_a_resumed_plan_keeps_the_calls_of_a_loop_that_is_still_to_come(client, approver, effects):
    loop = step("each", "note", {"label": "${item}"}, for_each=["once", {}])
    failed = client.run_plan(plan(loop))
    assert statuses(failed) == {"each": "invalid"}
    revised = loop | {"for_each": ["once", "seven"], "after": ["paid"]}
    result = client.run_plan(plan(step("paid", "pay", {"label": "first"}), revised, resume=failed.call_id))
    held = held_call(client, result)
    outlast()
    approver.approve(held)
    assert client.wait(result.call_id).output["result"]["each"] == ["once", "seven"]
    assert effects["once"] == 1


def test_a_fault_of_policy_in_one_branch_does_not_cut_off_an_effect_in_another(service, client, effects):
    broken = 'package callwarden.rules\nlimits contains {"rows": "many"} if input.tool.name == "echo"'
    steps = plan(
        step("acting", "note", {"label": "acting", "pause": 10}),
        step("read", "echo", {"value": 1, "pause": 5}),
        {"id": "used", "value": "${read + 1}"},
    )
    before = len(service.audit(tool="echo", kind="decision"))
    task = client.submit("run_plan", steps)
    eventually(lambda: effects["acting"] and len(service.audit(tool="echo", kind="decision")) > before)
    service.edit({"rego/broken.rego": broken})
    eventually(lambda: f"{task.id} met PolicyError" in service.log)
    service.edit({"rego/broken.rego": None})
    assert statuses(client.wait_task(task, 60).result) == {"acting": "ok", "read": "ok", "used": "ok"}
    assert effects["acting"] == 1
