"""Kills the service at random moments under writes, retries and approvals.

CALLWARDEN_KILLS sets how often (200 is the long form), and CALLWARDEN_SEED the seed.
"""

import contextlib
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden import Unavailable
from tests.support.effects import counted_effects
from tests.support.service import cli, serving

KILLS = int(os.environ.get("CALLWARDEN_KILLS", 6))
SEED = int(os.environ.get("CALLWARDEN_SEED", 1))
FILES = {
    "callwarden.yaml": "venv: venv",
    "tools/writes.py": """
        import time
        from callwarden_sandbox import tool
        from world import effect

        @tool(risk="low")
        def write(name: str, pause: float) -> str:
            time.sleep(pause)
            effect(name)
            time.sleep(pause)
            return name

        @tool(risk="high")
        def pay(name: str, pause: float) -> str:
            return write(name, pause)
    """,
}
STEPS_IN_A_LIFE = 300


class Observed:
    """All that the service has acknowledged."""

    def __init__(self):
        self.intents, self.call_ids, self.endings, self.approved = [], {}, {}, set()

    def call(self, agent, number):
        tool, pause, keyed = self.intents[number]
        result = agent.call(
            tool,
            {"name": str(number), "pause": pause},
            idempotency_key=str(number) if keyed else None,
            run_id=f"run{number}",
            tool_call_id="0",
        )
        assert result.status in ("ok", "unknown", "pending_approval"), result
        assert self.call_ids.setdefault(number, result.call_id) == result.call_id
        if result.status != "pending_approval":
            assert self.endings.setdefault(number, result.status) == result.status
        return result

    def approve(self, approver, call_id):
        if approver.approve(call_id).status == "ok":
            self.approved.add(call_id)


def act(observed, agent, approver, chance):
    """New calls, repeats of recent ones and approvals, until the service is gone."""
    with contextlib.suppress(Unavailable):
        for _ in range(STEPS_IN_A_LIFE):
            if chance.random() < 0.5:
                observed.intents.append(
                    (chance.choice(["write", "pay"]), chance.choice([0, 0.005, 0.02]), chance.random() < 0.5)
                )
            if observed.intents:
                result = observed.call(
                    agent, max(0, len(observed.intents) - 1 - int(chance.expovariate(0.3)))
                )
                if result.status == "pending_approval" and chance.random() < 0.8:
                    observed.approve(approver, result.call_id)
            if chance.random() < 0.03:  # Calls that were held in an earlier life.
                for held in approver.list_approvals()[:10]:
                    observed.approve(approver, held.call_id)


@pytest.mark.timeout(120 + 20 * KILLS)
def test_no_effect_happens_twice_and_nothing_acknowledged_is_lost(tmp_path):
    chance, observed = random.Random(SEED), Observed()
    with counted_effects(tmp_path) as effects:
        for life in range(KILLS):
            with serving(tmp_path, FILES) as service, ThreadPoolExecutor(6) as threads:
                agent, approver = service.client(), service.client(subject="bo", roles=["approver"])
                actors = [
                    threads.submit(act, observed, agent, approver, random.Random(chance.random()))
                    for _ in range(6)
                ]
                time.sleep(chance.uniform(0, 1) if life else 1)
                service.process.kill()
            for actor in actors:
                actor.result()
            assert set(effects.counts().values()) <= {1}

        with serving(tmp_path) as service:
            agent, statuses = service.client(), Counter()
            for number, call_id in observed.call_ids.items():
                status = observed.call(agent, number).status
                statuses[status] += 1
                assert not (call_id in observed.approved and status == "pending_approval")
                assert effects[str(number)] in {"ok": [1], "unknown": [0, 1], "pending_approval": [0]}[status]
            started = Counter(each["call_id"] for each in service.audit(kind="decision", status="allowed"))
            assert set(started.values()) == {1}
            assert started == Counter(each["call_id"] for each in service.audit(kind="outcome"))
            assert "Traceback" not in service.log
    assert cli("audit", "verify", "-w", tmp_path).returncode == 0
    assert statuses["ok"] and observed.approved
    print(f"{KILLS} kills, {len(observed.approved)} approvals, calls: {dict(statuses)}")
