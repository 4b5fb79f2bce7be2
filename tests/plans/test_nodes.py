"""A plan on three nodes and one PostgreSQL."""

from tests.cluster.support import clustered
from tests.plans.workspace import plan, statuses, step
from tests.support.postgres import postgres_server
from tests.support.service import cli


def test_a_held_plan_outlives_its_node_and_the_next(tmp_path, monkeypatch):
    steps = plan(
        step("file", "large"),
        step("each", "write", {"name": "${item}"}, for_each=["a", "b", "c"]),
        step("read", "slow", {"name": "read", "seconds": 0}),
        step("paid", "pay", {"name": "paid ${size(each)}"}, after=["file", "read"]),
        step("again", "pay", {"name": "${paid} again"}),
        step("told", "write", {"name": "${again} ${read}"}),
    )
    with postgres_server() as server, clustered(tmp_path, server, monkeypatch) as cluster:
        # Any node may start a task, so the others join only once the first has.
        cluster.kill(1)
        cluster.kill(2)
        client = cluster.nodes[0].client()
        task = client.submit("run_plan", steps)
        first = next(each for each in client.watch_task(task) if each.status == "pending_approval")
        other = cluster.start(1)
        cluster.kill(0)

        other.client("acme", "ann", ("approver",)).approve(first.call_id)
        events = other.client().watch_task(task, first.event)
        second = next(
            each
            for each in events
            if each.done or (each.status == "pending_approval" and each.call_id != first.call_id)
        )
        last = cluster.start(2)
        cluster.kill(1)

        client = last.client()
        last.client("acme", "ann", ("approver",)).approve(second.call_id)
        result = client.wait_task(task, 90).result
        assert set(statuses(result).values()) == {"ok"}
        assert result.output["result"]["told"] == "paid 3 again read"
        assert sum(map(len, client.download(result.artifacts[0].id))) == 600_000
        once = ["a", "b", "c", "read", "paid 3", "paid 3 again", "paid 3 again read"]
        assert cluster.effects.counts() == dict.fromkeys(once, 1)
        assert cli("audit", "verify", "--workspace", last.root).returncode == 0
        assert not any("Traceback" in node.log for node in cluster.nodes)
