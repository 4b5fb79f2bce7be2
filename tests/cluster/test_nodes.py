"""Three nodes: what one is told holds on the others, and they take over from one that dies or stands still."""

import itertools
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from callwarden import Unauthenticated, Unavailable
from callwarden.console.sessions import Session, Sessions
from callwarden.identity.caller import Caller
from callwarden.store.store import Store
from callwarden.workbench import revisions
from tests.audit.support import said
from tests.cluster.support import LEASE_SECONDS, clustered
from tests.support.postgres import ADMIN, postgres_server
from tests.support.service import cli, eventually
from tests.support.sites import site

RULES = """
    package callwarden.rules

    budgets contains {"caller": {"calls": 5}} if input.caller.subject == "few"

    budgets contains {"caller": {"calls_per_minute": 4}} if input.caller.subject == "paced"

    budgets contains {"tenant": {"concurrent": 1}} if input.caller.subject == "single"
"""
MODEL = """
    version: "0.2.0"
    semantic_model:
      - name: shop
        custom_extensions: [{vendor_name: CALLWARDEN, data: '{"source": "shop"}'}]
        datasets: [{name: orders, source: orders, fields: []}]
        metrics: [{name: revenue, expression: {dialects: [{dialect: ANSI_SQL, expression: SUM(orders.total)}]}}]
"""
_numbers = itertools.count()


@pytest.fixture(scope="module")
def hook():
    with site() as running:
        yield running


@pytest.fixture(scope="module")
def running(tmp_path_factory, hook):
    with postgres_server() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGNING", "whsec_" + "A" * 32)
        files = {
            "callwarden.yaml": f"""
sources:
  own: {{postgres: {{env: DATABASE}}, tenants: [prying]}}
  shop: {{path: orders.csv, shared: true}}
channels:
  desk:
    webhook: http://127.0.0.1:{hook.port}/held
    private: true
    signing_secret: {{env: SIGNING}}
    use: [approvals]
    tenants: [told]
""",
            "rego/rules.rego": RULES,
            "orders.csv": "total\n7\n",
            "models/shop.yaml": MODEL,
            "tools/prying.yaml": f"""
                tools:
                  - {{name: query, description: Any query., risk: read, sql: {{source: own, free_form: true}}}}
                  - name: knock
                    description: Asks the database's port.
                    risk: read
                    egress: [{{host: "127.0.0.1:{server.port}", private: true}}]
                    http: {{method: GET, url: "http://127.0.0.1:{server.port}/"}}
            """,
        }
        with clustered(tmp_path_factory.mktemp("nodes"), server, patch, files) as cluster:
            assert cluster.nodes[0].health()["problems"] == []
            yield cluster
            assert "OK" in said("verify", "-w", cluster.nodes[0].root)


@pytest.fixture
def cluster(running):
    for number, node in enumerate(running.nodes):
        if node.process.poll() is not None:
            running.start(number)
    running.wait_until_ready()
    yield running
    for node in running.nodes:
        assert "Traceback" not in node.log, node.log[:5000]


@pytest.fixture
def name():
    return f"name{next(_numbers)}"


def at_once(work, items):
    with ThreadPoolExecutor(12) as threads:
        return list(threads.map(work, items))


def test_a_key_works_and_is_revoked_everywhere(cluster):
    key = cluster.nodes[0].key()
    clients = [node.connect(api_key=key) for node in cluster.nodes]
    assert [client.call("clock").status for client in clients] == ["ok"] * 3
    assert cli("keys", "revoke", "-w", cluster.nodes[2].root, key).returncode == 0
    for client in clients:
        with pytest.raises(Unauthenticated):
            client.call("clock")
    listed = cli("state", "nodes", "--json", "-w", cluster.nodes[1].root).stdout.splitlines()
    assert [json.loads(line)["status"] for line in listed] == ["serving"] * 3


def test_racing_repeats_have_one_effect(cluster, name):
    clients = cluster.clients(name)
    for key in (f"{name}-{number}" for number in range(5)):
        results = at_once(
            lambda each, key=key: each.call("write", {"name": key}, idempotency_key=key), clients * 3
        )
        assert len({(result.call_id, result.status, result.output) for result in results}) == 1
        assert (results[0].status, cluster.effects[key]) == ("ok", 1)


def test_a_call_is_held_approved_and_read_on_three_nodes(cluster, name):
    clients, approvers = cluster.clients(name), cluster.clients(name, "bo", ["approver"])
    held = clients[0].call("pay", {"name": name})
    assert [each.call_id for each in approvers[1].list_approvals()] == [held.call_id]
    votes = at_once(lambda approver: approver.approve(held.call_id).status, approvers)
    assert sorted(votes) == ["invalid", "invalid", "ok"]
    assert (clients[2].wait(held.call_id, 20).output, cluster.effects[name]) == (name, 1)


@pytest.mark.parametrize(
    ("subject", "allowed", "code"), [("few", 5, "budget_exceeded"), ("paced", 4, "rate_limited")]
)
def test_a_budget_is_shared(cluster, name, subject, allowed, code):
    results = at_once(lambda client: client.call("clock"), cluster.clients(name, subject) * 4)
    assert Counter(each.error and each.error.code for each in results) == {None: allowed, code: 12 - allowed}


def test_a_place_is_shared_and_outlives_no_node(cluster, name):
    clients = cluster.clients(name, "single")
    assert [client.call("clock").status for client in clients] == ["ok"] * 3
    with ThreadPoolExecutor() as threads:
        threads.submit(clients[2].call, "slow", {"name": name, "seconds": 20})
        eventually(lambda: cluster.effects[name])
        assert clients[0].call("clock").error.code == "concurrency_limit"
        cluster.kill(2)
    eventually(lambda: clients[0].call("clock").status == "ok")


def test_an_artifact_is_read_elsewhere(cluster, name):
    clients = cluster.clients(name)
    artifact = clients[0].call("large").artifacts[0]
    assert b"".join(clients[1].download(artifact.id)) == b"x" * 600_000


def test_a_plain_read_is_charted_elsewhere_until_it_expires(cluster, name):
    clients, node = cluster.clients(name), cluster.nodes[0]
    read = clients[0].call("sales").call_id
    chart = clients[1].call("create_chart", {"result": read})
    assert chart.status == "ok", chart.error
    node.change("UPDATE calls SET expires_at = '2020' WHERE id = :id", id=read)
    eventually(lambda: (error := clients[2].wait(read, 0).error) and error.code == "unknown_call")


def test_a_console_session_holds_and_ends_everywhere(cluster):
    with (
        closing(Store(cluster.nodes[0].state, "cli")) as one,
        closing(Store(cluster.nodes[1].state, "cli")) as two,
    ):
        ticket = Sessions(one).open(Caller("acme", "maya", ("approver",), {}), Session(key_id="k"))
        assert Sessions(two).find(ticket, 1).key_id == "k"
        Sessions(two).end(ticket)
        assert Sessions(one).find(ticket, 1) is None


def test_a_write_and_an_erasure_reach_every_cache_and_index(cluster, name):
    clients, auditors = cluster.clients(name, "canary-person"), cluster.clients(name, "aud", ["auditor"])
    first = clients[0].call("clock").output
    assert clients[0].call("clock").output == first
    written = clients[1].call("write", {"name": name})
    assert (second := clients[0].call("clock").output) != first
    assert all(auditor.search_audit(subject="canary-person") for auditor in auditors)

    said("erase", "-w", cluster.nodes[2].root, "--tenant", name, "--call", written.call_id, "--yes")
    assert clients[0].call("clock").output != second
    assert clients[0].wait(written.call_id, 0).error.code == "result_not_kept"
    done = cli(
        "audit", "erase", "-w", cluster.nodes[2].root, "--tenant", name, "--subject", "canary-person", "--yes"
    )
    assert "1 keys of this subject are not revoked" in done.stderr
    files = [path for node in cluster.nodes for path in node.state.glob("search.db*")]
    eventually(lambda: not any(path.exists() and b"canary-person" in path.read_bytes() for path in files))
    assert not any(auditor.search_audit(subject="canary-person") for auditor in auditors)


def test_following_the_audit_misses_no_record(cluster, name):
    clients = cluster.clients(name) + cluster.clients(f"{name}-other")
    auditor = cluster.clients(name, "aud", ["auditor"])[0]
    first = clients[0].call("clock").call_id
    following = auditor.follow_audit(1, kind="outcome")
    assert next(following)["call_id"] == first
    with ThreadPoolExecutor() as threads:
        seen = threads.submit(lambda: {record["call_id"] for record in itertools.islice(following, 90)})
        made = at_once(lambda client: client.call("clock").call_id, clients * 30)
        assert seen.result(20) == {call_id for number, call_id in enumerate(made) if number % 6 < 3}


def test_a_policy_revision_of_one_node_is_kept_for_all(cluster):
    revision = cluster.nodes[1].edit({"rego/more.rego": "package callwarden.rules"})["policy_revision"]
    cluster.nodes[1].edit({"rego/more.rego": None})
    assert "more.rego" in str(list(revisions.load(cluster.nodes[0].state, revision).files))


def test_no_tool_reaches_the_database(cluster):
    client = cluster.clients("prying")[0]
    assert client.call("query", {"sql": "SELECT * FROM audit"}).error.code == "source_unavailable"
    assert "the service's own state" in cluster.nodes[0].log
    assert client.call("knock").error.code == "egress_denied"


def test_odd_text_disturbs_nothing(cluster, name):
    client = cluster.clients(name)[0]
    written = client.call("write", {"name": f"{name}\0\x01é😀"})
    assert client.wait(written.call_id, 0).output == f"{name}\0\x01é😀"


def test_the_work_of_a_dead_node_is_taken_over(cluster, name, hook):
    clients = cluster.clients("told")
    hook.on("/held", 503, None)
    held = clients[1].call("pay", {"name": f"{name}-held"})
    task = clients[1].submit("slow", {"name": f"{name}-task", "seconds": 2})
    eventually(lambda: cluster.effects[f"{name}-task"])
    with ThreadPoolExecutor() as threads:
        arguments = {"name": name, "pause": 1.5}
        threads.submit(clients[1].call, "write", arguments, idempotency_key=name)
        eventually(lambda: cluster.nodes[0].audit(tenant="told", tool="write", kind="decision"))
        cluster.kill(1)
    hook.reset()
    assert clients[0].call("write", arguments, idempotency_key=name).status == "unknown"
    assert cluster.effects[name] <= 1
    assert clients[2].wait_task(task, 60).result.output == f"{name}-task"
    eventually(lambda: cluster.nodes[0].audit(call_id=held.call_id, kind="notice", status="ok"))


def test_a_node_that_wakes_cannot_finish_what_was_declared_unknown(cluster, name):
    clients, arguments = cluster.clients(name), {"name": name, "pause": 0.5}
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(clients[1].call, "write", arguments, idempotency_key="k")
        eventually(lambda: cluster.effects[name])
        with cluster.paused(1):
            repeat = clients[0].call("write", arguments, idempotency_key="k")
        assert (repeat.status, asked.result().status) == ("unknown", "unknown")
    cluster.wait_until_ready()
    assert clients[1].call("write", arguments, idempotency_key="k").status == "unknown"
    assert clients[1].call("clock").status == "ok"
    outcomes = cluster.nodes[0].audit(call_id=repeat.call_id, kind="outcome")
    assert ([each["status"] for each in outcomes], cluster.effects[name]) == (["unknown"], 1)


def test_a_node_paused_inside_a_transaction_holds_others_up_for_seconds(cluster, name):
    clients = cluster.clients(name)
    with (
        psycopg.connect(cluster.server.conninfo(cluster.database, ADMIN)) as admin,
        ThreadPoolExecutor() as threads,
    ):
        admin.execute("LOCK TABLE usage")  # Stops the node once it has its tenant's lock.
        threads.submit(clients[1].call, "write", {"name": name}, run_id="r")
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'usage'::regclass"
        eventually(lambda: admin.execute(waiting).fetchall())
        with cluster.paused(1):
            admin.commit()
            began = time.monotonic()
            assert clients[0].call("write", {"name": f"{name}-other"}).status == "ok"
            assert 1 < time.monotonic() - began < 8
    assert cluster.effects[name] == 0


def test_a_start_whose_answer_was_lost_runs_when_it_is_repeated(cluster, name):
    def wait_for_replica(which):
        cluster.server.execute("postgres", f"ALTER SYSTEM SET synchronous_standby_names = '{which}'")
        cluster.server.execute("postgres", "SELECT pg_reload_conf()")

    clients = cluster.clients(name)
    clients[0].call("clock")
    wait_for_replica("absent")  # Commits then happen, but are not answered.
    try:
        time.sleep(0.5)
        lost = clients[0].call("write", {"name": name}, idempotency_key="k")
    finally:
        wait_for_replica("")
    assert (lost.error.code, lost.error.retryable, cluster.effects[name]) == ("audit_unavailable", True, 0)
    cluster.wait_until_ready()
    assert clients[1].call("write", {"name": name}, idempotency_key="k").status == "ok"
    assert cluster.nodes[0].audit(call_id=lost.call_id, kind="decision", status="allowed")
    assert cluster.effects[name] == 1


def refused_quickly(client):
    began = time.monotonic()
    with pytest.raises(Unavailable, match="cannot reach its database"):
        client.call("clock")
    return time.monotonic() - began < 1


@pytest.mark.parametrize("fault", ["stopped", "silent"])
def test_nodes_refuse_quickly_without_the_database_and_come_back(cluster, name, fault):
    clients = cluster.clients(name)

    def check():
        eventually(lambda: all(node.get("/readyz")[0] == 503 for node in cluster.nodes))
        eventually(lambda: all(map(refused_quickly, clients)), 6)
        assert "database cannot be reached" in str(cluster.nodes[0].health()["problems"])

    if fault == "silent":
        with cluster.server.frozen():
            check()
    else:
        cluster.server.stop()
        try:
            check()
        finally:
            cluster.server.start()
    cluster.wait_until_ready()
    assert [client.call("clock").status for client in clients] == ["ok"] * 3


def test_a_call_outlasts_an_outage_longer_than_the_lease(cluster, name):
    client = cluster.clients(name)[0]
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(client.call, "slow", {"name": name, "seconds": 10}, idempotency_key="k")
        eventually(lambda: cluster.effects[name])
        cluster.server.stop()
        time.sleep(LEASE_SECONDS + 0.5)
        cluster.server.start()
        assert asked.result().status == "ok"
