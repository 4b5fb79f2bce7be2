import pytest

from tests.plans.workspace import plan, step
from tests.support.service import cli, eventually


@pytest.mark.parametrize("whose", ["plan", "step"])
def test_erasing_a_call_takes_the_plans_copies(service, client, whose):
    result = client.run_plan(plan(step("a", "echo", {"value": whose}), {"id": "b", "value": "${a}"}))
    eventually(lambda: client.get_task(f"t{result.call_id}").expires_at)
    target = result.call_id if whose == "plan" else result.output["steps"]["a"]["call_id"]
    erased = cli(
        "audit",
        "erase",
        "--workspace",
        service.root,
        "--tenant",
        "acme",
        "--call",
        target,
        "--note",
        "asked",
        "--yes",
    )
    assert erased.returncode == 0, erased.stderr
    assert client.wait(result.call_id).error.code == "result_not_kept"
    assert f"t{result.call_id}" not in [each.id for each in client.list_tasks()]
