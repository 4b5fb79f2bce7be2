"""Times `callwarden policy replay` on an audit of varied calls: python -m benchmarks.policy_replay [--calls N]

The calls are made up, and decided by the recipes. Each is written as the service writes one, with its outcome.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import psutil

from callwarden import programs
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.identity.caller import Caller
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.workbench import revisions
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.draft import Draft
from callwarden_policy.opa.trial import Trial

RECIPES = Path(__file__).parent.parent / "examples/recipes"
DRAFTS = {
    "a rule for one tool": 'deny contains "No." if { input.tool.name == "refund_order"; input.arguments.amount > 300 }',
    "a rule for every tool": 'deny contains "No." if input.caller.subject == "bot7"',
    "a limit on every call": 'limits contains {"rows": 100}',
}


def made_up(pick):
    tenant = pick.choice(["acme", "globex", *(f"tenant{n}" for n in range(8))])
    word = f"{pick.getrandbits(48):x}"
    name, arguments, labels, sources = pick.choice(
        [
            ("refund_order", {"order_id": word, "amount": round(pick.uniform(1, 600), 2)}, [], []),
            ("transfer_funds", {"account": word, "amount": pick.randrange(12_000)}, [], []),
            ("send_email", {"to": [f"{word}@{tenant}.example"], "body": word * pick.randrange(40)}, [], []),
            ("read_file", {"path": f"{tenant}/{word}", "tenant": tenant}, ["multi_tenant"], []),
            ("phone", {"number": word}, ["business_hours"], []),
            ("run_sql", {"sql": f"SELECT name FROM customers WHERE id = '{word}'"}, [], ["shop"]),
            (f"lookup{pick.randrange(50)}", {"key": word, "limit": pick.randrange(100)}, [], []),
        ]
    )
    roles = ("agent", *pick.sample(["support", "privacy", "trial"], pick.randrange(3)))
    empty = {key: [] for key in ("roles", "tenants", "egress", "grants", "secrets")}
    return {
        "caller": Caller(tenant, f"bot{pick.randrange(500)}", roles, {"region": "eu"}, word, "key").facts,
        "tool": empty
        | {
            "name": name,
            "version": "1",
            "kind": "sql" if sources else "python",
            "risk": "low",
            "category": "",
        }
        | {
            "labels": labels,
            "limits": {},
            "sources": [{"name": each, "all_tenants": True, "tenants": []} for each in sources],
        },
        "arguments": arguments,
        "query": {"source": "", "tables": [], "columns": []},
        "approval": {"state": "none", "approvers": []},
        "run": {"id": word},
        "time": now(timedelta(seconds=-pick.randrange(30 * 86_400))),
    }


async def record(state, bundle, calls):
    opa, pick, numbers = await programs.opa(), random.Random(1), itertools.count()
    async with contextlib.aclosing(Trial(opa, Draft.of(opa, bundle))) as trial:
        with contextlib.closing(Store(state, "node")) as store:
            revisions.keep(state, bundle)
            journal = Journal(store)
            for done in range(0, calls, 500):
                inputs = [made_up(pick) for _ in range(min(500, calls - done))]
                answers = await trial.answers(inputs)
                with journal.transaction():
                    for given, (decision, _, _) in zip(inputs, answers, strict=True):
                        facts = {"call_id": f"{next(numbers):032x}", "tool": given["tool"]["name"]}
                        for each in records(given, decision, facts | {"revision": bundle.revision}):
                            journal.append(each)


def records(given, decision, facts):
    caller, arguments = given.pop("caller"), given.pop("arguments")
    decided = {
        "effect": decision.effect,
        "risk": decision.risk,
        "approval": decision.approval if decision.effect == "require_approval" else None,
        "obligations": {name: each for name, each in vars(decision.obligations).items() if each},
    }
    details = {"caller": caller, "arguments": arguments, "input": given, "decision": decided}
    yield Record(caller["tenant"], "decision", facts, details)
    if decision.effect == "allow":
        yield Record(caller["tenant"], "outcome", facts, {"caller": caller, "usage": {"cpu_seconds": 0.001}})


def timed(root):
    """The report, seconds, CPU seconds, and the peak of the memory of the command and its OPAs, in MB."""
    command = [sys.executable, "-m", "callwarden", "policy", "replay", "-w", root, "--json"]
    began, before, peak = time.monotonic(), os.times(), 0
    with tempfile.TemporaryFile() as printed, psutil.Popen(command, stdout=printed) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            time.sleep(0.1)
        printed.seek(0)
        report = json.load(printed)
    return report, time.monotonic() - began, sum(os.times()[2:4]) - sum(before[2:4]), peak >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "callwarden.yaml").touch()
        shutil.copytree(RECIPES, root / "rego")
        asyncio.run(record(root / ".callwarden", Bundle.read(root / "rego"), calls))
        print("| Draft | Calls | Changed | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|---|")
        for name, rule in DRAFTS.items():
            (root / "rego/draft.rego").write_text(f"package callwarden.rules\n{rule}\n")
            report, seconds, cpu, peak = timed(root)
            assert report["changed"] + report["unchanged"] == calls
            print(
                f"| {name} | {calls:,} | {report['changed']:,} | {seconds:.1f} | {cpu:.1f} | {peak} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
