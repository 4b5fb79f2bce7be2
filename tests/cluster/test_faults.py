"""Kills and pauses nodes and restarts the database, under writes, retries, approvals and tasks on all three.

CALLWARDEN_FAULTS sets how many (60 is the long form), and CALLWARDEN_SEED the seed.
"""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden import Client, DeadlineExceeded, Unavailable
from tests.cluster.support import LEASE_SECONDS, clustered
from tests.support.postgres import postgres_server
from tests.support.service import cli, eventually

FAULTS = int(os.environ.get("CALLWARDEN_FAULTS", 4))
SEED = int(os.environ.get("CALLWARDEN_SEED", 1))
ACTORS = 6
PAUSE_SECONDS = 0.05
PASSING = ("audit_unavailable", "state_unavailable", "interrupted")


class Observed:
    """All that any node has acknowledged."""

    def __init__(self):
        self.intents, self.done, self.held, self.approved, self.tasks = [], {}, {}, set(), {}
        self.answered = set()

    def call(self, agent, number, timeout=2):
        tool, pause, keyed = self.intents[number]
        result = agent.call(
            tool,
            {"name": str(number), "pause": pause},
            idempotency_key=str(number) if keyed else None,
            run_id=f"run{number}",
            tool_call_id="0",
            timeout=timeout,
        )
        self.answered.add(number)
        if result.status == "ok":
            assert self.done.setdefault(number, result.call_id) == result.call_id
        elif result.status == "pending_approval":
            self.held[result.call_id] = number
        elif result.status not in ("unknown", "running", "cancelled"):
            assert result.error.code in PASSING, result
            assert result.error.retryable, result
        return result

    def act(self, agent, approver, chance):
        if chance.random() < 0.1:
            name = f"task-{chance.random()}"
            if task_id := agent.submit("write", {"name": name, "pause": 0.02}, timeout=2).id:
                self.tasks[task_id] = name
            return
        if chance.random() < 0.5 or not self.intents:
            self.intents.append(
                (chance.choice(["write", "pay"]), chance.choice([0, 0.02, 0.1]), chance.random() < 0.5)
            )
        result = self.call(agent, max(0, len(self.intents) - 1 - int(chance.expovariate(0.3))))
        waiting = [result] if result.status == "pending_approval" else []
        for held in approver.list_approvals()[:10] if chance.random() < 0.03 else waiting:
            if approver.approve(held.call_id).status == "ok":
                self.approved.add(held.call_id)


def load(cluster, keys, observed, chance, stop):
    while not stop.wait(PAUSE_SECONDS):
        agent, approver = (Client(chance.choice(cluster.nodes).grpc, api_key=key, retries=0) for key in keys)
        with agent, approver, contextlib.suppress(Unavailable, DeadlineExceeded):
            observed.act(agent, approver, chance)


def disturb(cluster, fault, chance):
    number = chance.randrange(3)
    if fault == "kill":
        cluster.kill(number)
        cluster.start(number)
    elif fault == "pause":
        with cluster.paused(number):
            time.sleep(chance.uniform(LEASE_SECONDS - 1, LEASE_SECONDS + 3))
    else:
        cluster.server.stop(signal.SIGQUIT if fault == "crash" else signal.SIGINT)
        time.sleep(chance.uniform(0, LEASE_SECONDS + 1))
        cluster.server.start()


@pytest.mark.timeout(240 + 30 * FAULTS)
def test_no_effect_happens_twice_and_nothing_acknowledged_is_lost(tmp_path, monkeypatch):
    chance, observed, stop = random.Random(SEED), Observed(), threading.Event()
    with postgres_server(flushes=True) as server, clustered(tmp_path, server, monkeypatch) as cluster:
        effects, first = cluster.effects, cluster.nodes[0]
        keys = first.key(), first.key(subject="bo", roles=["approver"])
        with ThreadPoolExecutor(ACTORS) as threads:
            actors = [
                threads.submit(load, cluster, keys, observed, random.Random(chance.random()), stop)
                for _ in range(ACTORS)
            ]
            try:
                eventually(lambda: observed.done and observed.approved and observed.tasks, 60)
                for fault in itertools.islice(itertools.cycle(["pause", "kill", "crash", "restart"]), FAULTS):
                    time.sleep(chance.uniform(1, 3))
                    disturb(cluster, fault, chance)
                    assert set(effects.counts().values()) <= {1}
            finally:
                stop.set()
        for actor in actors:
            actor.result()

        cluster.wait_until_ready()
        agents, statuses = (
            itertools.cycle([node.connect(api_key=keys[0]) for node in cluster.nodes]),
            Counter(),
        )
        possible = {"ok": [1], "unknown": [0, 1], "pending_approval": [0], "failed": [0], "cancelled": [0]}
        for task_id, name in observed.tasks.items():
            status = next(agents).wait_task(task_id, 90).status
            assert status in ("ok", "unknown")
            assert effects[name] in possible[status]
            statuses[f"task {status}"] += 1
        for call_id in observed.held:
            status = next(agents).wait(call_id, 60 * (call_id in observed.approved)).status
            assert status in ("ok", "unknown", "failed") or call_id not in observed.approved
        for number, call_id in list(observed.done.items()):
            assert (next(agents).wait(call_id, 0).output, effects[str(number)]) == (str(number), 1)
        for number in observed.answered | {int(name) for name in effects.counts() if name.isdigit()}:
            status = observed.call(next(agents), number, 60).status
            assert effects[str(number)] in possible[status]
            statuses[status] += 1

        def counted(**filters):
            return Counter(each["call_id"] for each in first.audit(**filters))

        eventually(lambda: counted(kind="decision", status="allowed") == counted(kind="outcome"), 30)
        assert set(counted(kind="outcome").values()) == set(effects.counts().values()) == {1}
        verified = cli("audit", "verify", "-w", first.root)
        assert verified.returncode == 0, verified.stderr
        for node in cluster.nodes:
            assert not node.log.partition("Traceback")[2][:5000]
    print(f"{FAULTS} faults, {len(observed.approved)} approvals, {dict(statuses)}. {verified.stdout}")
