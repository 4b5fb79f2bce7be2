import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden import AsyncClient, NotFound, Progress, Unauthenticated
from callwarden.client.exchanges import Rpc
from callwarden.v1 import tasks_pb2, tools_pb2
from tests.support.service import cli, eventually
from tests.tasks.workspace import reaches, reports


def test_a_task_returns_at_once_and_ends_with_the_result_of_its_call(client, service):
    task = client.submit("count", {"steps": 3, "pause": 0.3}, run_id="r1", tool_call_id="c1")
    assert (task.done, task.tool, task.result) == (False, "count", None)
    assert not client.wait_task(task, 0.1).done
    ended = client.wait_task(task.id)
    assert (ended.status, ended.result.output["counted"], ended.result.tool_call_id) == ("ok", 3, "c1")
    assert ended.progress == Progress(3, 3, " step 3")
    assert ended.expires_at > ended.updated_at
    assert client.wait(ended.call_id).output == ended.result.output
    assert [each.id for each in client.list_tasks()] == [task.id]
    assert client.list_tasks(only_open=True) == []
    records = service.audit(run_id="r1")
    assert [(each["kind"], each["status"]) for each in records] == [
        ("check", "ok"),
        ("task", "queued"),
        ("decision", "allowed"),
        ("outcome", "ok"),
        ("task", "ok"),
    ]


def test_events_come_in_order_and_resume_after_any_of_them(client):
    task = client.submit("count", {"steps": 3, "pause": 0.5})
    seen = list(client.watch_task(task))
    assert [each.event for each in seen] == list(range(1, len(seen) + 1))
    assert [each.status for each in seen] == ["queued", *["running"] * (len(seen) - 2), "ok"]
    assert [each.progress.done for each in seen if each.progress][-2:] == [3, 3]
    assert [bool(each.result) for each in seen].count(True) == 1
    for after in range(len(seen) + 2):
        assert list(client.watch_task(task.id, after)) == (seen[after:] or seen[-1:])


def test_a_flood_of_reports_is_thinned_and_keeps_its_last(client):
    began = time.monotonic()
    ended = client.wait_task(client.submit("rush", {"steps": 100_000}))
    assert ended.progress == Progress(100_000, 100_000, "x" * 500)
    assert ended.event <= 5 + 5 * (time.monotonic() - began)


def test_a_call_on_the_line_may_report_too(client):
    assert client.call("count", {"steps": 2}).status == "ok"


@pytest.mark.parametrize(
    ("tool", "arguments", "status"),
    [
        ("nothing_like_it", {}, "denied"),
        ("secret", {}, "denied"),
        ("count", {"steps": "many"}, "invalid"),
        ("count", "[", "invalid"),
    ],
)
def test_what_is_known_to_be_refused_is_refused_at_once(client, service, tool, arguments, status):
    task = client.submit(tool, arguments)
    assert (task.id, task.done, task.status) == ("", True, status)
    assert task.result.error == client.call(tool, arguments).error
    assert client.wait_task(task) == task
    assert list(client.watch_task(task)) == [task]
    assert client.list_tasks() == []
    assert [each["status"] for each in service.audit(kind="task", call_id=task.result.call_id)] == [status]


def test_a_failure_is_the_result_and_its_key_can_be_used_again(client):
    first = client.wait_task(client.submit("fail", idempotency_key="k"))
    assert (first.status, first.result.error.code) == ("failed", "broken")
    assert client.submit("fail", idempotency_key="k").id != first.id


def test_one_key_is_one_task_and_one_effect_whichever_way_it_comes(client, effects):
    with ThreadPoolExecutor(6) as pool:
        tasks = list(
            pool.map(lambda _: client.submit("note", {"label": "k1"}, idempotency_key="k1"), range(6))
        )
    assert len({task.id for task in tasks}) == 1
    assert sorted(task.replayed for task in tasks) == [False] + [True] * 5
    assert (
        client.submit("note", {"label": "other"}, idempotency_key="k1").result.error.code
        == "idempotency_conflict"
    )
    assert client.wait_task(tasks[0]).status == "ok"
    assert client.call("note", {"label": "k1"}, idempotency_key="k1").replayed

    made = client.call("note", {"label": "k2"}, idempotency_key="k2")
    task = client.submit("note", {"label": "k2"}, idempotency_key="k2")
    assert task.replayed
    assert client.wait_task(task).call_id == made.call_id
    assert (effects["k1"], effects["k2"], effects["other"]) == (1, 1, 0)


def test_without_a_key_a_repeated_effect_is_a_retry_and_a_repeated_read_is_not(client, effects):
    first, second = (client.submit("note", {"label": "twice"}) for _ in range(2))
    assert first.id == second.id
    client.wait_task(first)
    assert client.submit("note", {"label": "twice"}).id == first.id
    assert effects["twice"] == 1
    assert client.submit("count").id != client.submit("count").id


def test_a_request_that_is_sent_again_is_the_same_task(client):
    request = tasks_pb2.SubmitTaskRequest(call=tools_pb2.CallRequest(tool="count", request_id="r"))
    first, second = (client._start(Rpc("SubmitTask", request)) for _ in range(2))
    assert (first.task.id, second.replayed) == (second.task.id, True)


def test_a_held_task_goes_on_once_it_is_approved(client, approver, effects):
    held = reaches(client, client.submit("pay", {"label": "approved", "pause": 0.3}), "pending_approval")
    assert effects["approved"] == 0
    assert approver.approve(held.call_id).status == "ok"
    rest = list(client.watch_task(held, held.event))
    assert ("running", Progress(1, 2, "paying")) in [(each.status, each.progress) for each in rest]
    assert (rest[-1].result.output, effects["approved"]) == ("approved", 1)


def test_a_rejection_ends_the_task(client, approver):
    held = reaches(client, client.submit("pay", {"label": "rejected"}), "pending_approval")
    approver.reject(held.call_id, "Too much.")
    result = client.wait_task(held).result
    assert (result.status, result.error.code) == ("denied", "approval_rejected")


def test_held_tasks_take_no_place(client):
    held = [client.submit("pay", {"label": f"held {number}"}) for number in range(20)]
    for task in held:
        reaches(client, task, "pending_approval")
    assert client.wait_task(client.submit("count"), 20).status == "ok"
    assert {client.cancel_task(task).status for task in held} == {"cancelled"}


def test_long_tasks_leave_room_for_calls_and_a_queued_one_never_starts_if_cancelled(client, effects):
    long = [client.submit("count", {"pause": 100}) for _ in range(8)]
    for task in long:
        reports(client, task)
    last = client.submit("note", {"label": "queued"})
    assert client.call("count", timeout=10).status == "ok"
    assert client.wait_task(last, 0.5).status == "queued"
    ended = client.cancel_task(last)
    assert (ended.status, ended.result.error.code) == ("cancelled", "task_cancelled")
    overtaken = client.submit("note", {"label": "impatient"})
    made = client.call("note", {"label": "impatient"})
    assert {client.cancel_task(task).status for task in long} == {"cancelled"}
    assert client.wait_task(overtaken).call_id == made.call_id
    assert (effects["queued"], effects["impatient"]) == (0, 1)


def test_a_refusal_that_passes_is_waited_out(service):
    client = service.client(subject="one at a time")
    first = reports(client, client.submit("count", {"pause": 100}))
    second = client.submit("count", run_id="patient")
    assert (
        eventually(lambda: service.audit(run_id="patient", status="denied"))[0]["code"] == "concurrency_limit"
    )
    client.cancel_task(first)
    assert client.wait_task(second).status == "ok"


def test_cancelling_withdraws_a_held_call(client, approver, effects):
    held = reaches(client, client.submit("pay", {"label": "withdrawn"}), "pending_approval")
    assert client.cancel_task(held).status == "cancelled"
    assert approver.list_approvals(held.call_id) == []
    assert approver.approve(held.call_id).status != "ok"
    assert effects["withdrawn"] == 0


@pytest.mark.parametrize("tool", ["note", "pay"])
def test_an_effect_that_is_stopped_midway_is_unknown_and_is_not_repeated(client, approver, effects, tool):
    arguments = {"label": f"stopped {tool}", "pause": 100}
    task = client.submit(tool, arguments)
    if tool == "pay":
        approver.approve(reaches(client, task, "pending_approval").call_id)
    reports(client, task)
    assert client.cancel_task(task).status == "unknown"
    assert client.submit(tool, arguments).id == task.id
    assert effects[f"stopped {tool}"] == 1


def test_cancelling_an_ended_task_changes_nothing(client):
    ended = client.wait_task(client.submit("count"))
    assert client.cancel_task(ended) == ended


def test_a_task_is_its_owners_alone(service):
    owner = service.client("acme", "owner", delegate=True)
    task = owner.for_user("uma").submit("count", {"pause": 100})
    for other in (
        owner,
        owner.for_user("vic"),
        service.client("acme", "x", ("admin",)),
        service.client("globex", "owner"),
    ):
        for ask in (other.get_task, other.cancel_task, lambda task: next(other.watch_task(task))):  # noqa: B023
            with pytest.raises(NotFound):
                ask(task)
        assert other.list_tasks() == []
    assert owner.for_user("uma").cancel_task(task).status == "cancelled"


def test_lost_rights_withhold_the_result_and_the_progress(service):
    before = service.client("acme", "demoted", ("agent", "analyst"))
    task = before.wait_task(before.submit("secret"))
    assert (task.result.output, task.progress.message) == ("the secret", "the secret")
    seen = list(service.client("acme", "demoted").watch_task(task.id))
    assert seen[-1].result.error.code == "rights_changed"
    assert "the secret" not in repr(seen)


def test_a_watch_takes_a_new_token_when_its_own_is_no_longer_good(service, client, key, request):
    task, tokens = client.submit("count", {"pause": 100}), [service.key(subject=request.node.name), key]
    watching = service.connect(token=lambda: tokens[-1]).watch_task(task)
    next(watching)
    tokens.pop()
    cli("keys", "revoke", "-w", service.root, key)
    service.connect(api_key=tokens[0]).cancel_task(task)
    assert list(watching)[-1].status == "cancelled"
    with pytest.raises(Unauthenticated):
        next(client.watch_task(task))


def test_the_async_client(service, key):
    async def use():
        async with AsyncClient(service.grpc, api_key=key) as client:
            task = await client.submit("count", {"steps": 2})
            seen = [each async for each in client.watch_task(task)]
            assert seen[-1] == await client.wait_task(task) == await client.get_task(task)
            assert (await client.cancel_task(task)).result.output["counted"] == 2
            assert [each.id for each in await client.list_tasks()] == [task.id]

    asyncio.run(use())


def test_the_command_line(service, key):
    def run(*words):
        return cli("tasks", *words, env={"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": key})

    watched = run("submit", "count", '{"label": "\\u001b[2J"}', "--watch")
    assert (watched.returncode, json.loads(watched.stdout)["output"]["counted"]) == (0, 1)
    assert "running 1/1 \\u001b[2J step 1" in watched.stderr
    task_id = run("submit", "count", '{"pause": 100}').stdout.strip()
    assert task_id in run("list", "--open").stdout
    assert json.loads(run("cancel", task_id).stdout)["status"] == "cancelled"
    refused = run("submit", "cuont")
    assert (refused.returncode, refused.stdout, "count" in refused.stderr) == (1, "", True)
