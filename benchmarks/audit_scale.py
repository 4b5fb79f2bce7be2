"""Searching, counting, exporting and verifying a large audit: python -m benchmarks.audit_scale DIR

The records are made up, in the shape and size of real ones, and spread over 30 days. DIR is filled once.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

from callwarden.audit import counts
from callwarden.audit.archive import opened
from callwarden.audit.journal import Journal
from callwarden.audit.query import Filters
from callwarden.audit.record import Record
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden_sandbox.limits import DEFAULT_LIMITS

_DAYS = 30
_ENDINGS = [("ok", None)] * 97 + [
    ("failed", "cpu_limit"),
    ("failed", "tool_error"),
    ("denied", "policy_denied"),
]


def _records(count: int) -> Iterator[Record]:
    """Half of the calls are of one tenant, and each tenant has tools and subjects of its own."""
    pick = random.Random(0)
    for number in range(count // 2):
        tenant = f"tenant{pick.choice((0, pick.randrange(1, 10)))}"
        tool, (status, code) = f"{tenant}_tool{max(pick.randrange(-20, 20), 0)}", pick.choice(_ENDINGS)
        caller = {
            "tenant": tenant,
            "subject": f"{tenant}_bot",
            "end_user": f"user{pick.randrange(5000)}",
            "roles": ["agent"],
            "attributes": {},
            "credential": "key",
        }
        facts = {
            "time": now(timedelta(days=_DAYS * (2 * number / count - 1))),
            "call_id": f"{number:032x}",
            "tool": tool,
            "tool_version": "0" * 16,
            "revision": "0" * 16,
            "run_id": f"{hash((number // 10, 1)) % 2**61:x}",
            "trace_id": f"{pick.getrandbits(128):032x}",
        }
        decided = {
            "credential": {"key_id": "0" * 12, "subject": caller["subject"], "end_user": caller["end_user"]},
            "arguments": {"order_id": number},
            "input": {
                "tool": {"name": tool, "risk": "read", "tenants": [], "sources": []},
                "time": facts["time"],
            },
            "decision": {"effect": "allow", "risk": "read", "limits": vars(DEFAULT_LIMITS)},
        }
        ended = {
            "output": {"type": "object", "bytes": 80, "digest": "0" * 64},
            "usage": {"cpu_seconds": 0.002},
        }
        yield Record(tenant, "decision", facts | {"status": "allowed"}, {"caller": caller, **decided})
        facts |= {"status": status, "code": code, "ms": round(pick.lognormvariate(2, 1), 1)}
        yield Record(tenant, "outcome", facts, {"caller": caller, **ended})


def _fill(root: Path, count: int) -> None:
    root.mkdir(parents=True)
    (root / "callwarden.yaml").touch()
    with contextlib.closing(Store(root / ".callwarden", "node")) as store:
        journal = Journal(store)
        for batch in itertools.batched(_records(count), 10_000):
            with journal.transaction():
                for record in batch:
                    journal.append(record)


def _command(label: str, *words: object) -> None:
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "callwarden", "audit", *map(str, words)], stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    cpu = used.ru_utime + used.ru_stime
    print(
        f"{label:<44}{time.monotonic() - began:8.1f} s {cpu:8.1f} s CPU {used.ru_maxrss / 1024:6.0f} MB",
        flush=True,
    )


def _timed(label: str, work: Callable[[], object]) -> None:
    times = []
    for _ in range(5):
        began = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    wall, cpu = (statistics.median(each) * 1000 for each in zip(*times, strict=True))
    print(f"{label:<44}{wall:8.1f} ms{cpu:8.1f} ms CPU", flush=True)


def _searches(state: Path) -> None:
    def page(filters: Filters) -> list[dict]:
        with opened(state) as archive:
            archive.index.advance()
            return archive.records(archive.older(filters.checked(), None, 50))

    def count(tenant: str | None, days: int, step: str) -> None:
        with opened(state) as archive:
            counts.read(archive.index.execute, tenant, now(timedelta(days=-days)), now(), step)

    old = page(Filters(call_id=f"{7:032x}"))[0]
    searches = {
        "no filter": Filters(),
        "tenant": Filters("tenant3"),
        "an hour, 20 days ago": Filters(since="481h", until="480h"),
        "caller": Filters("tenant3", subject="tenant3_bot"),
        "end user": Filters("tenant0", end_user="user17"),
        "tool": Filters("tenant3", tool="tenant3_tool7"),
        "outcome": Filters("tenant3", status="denied"),
        **{name: Filters(old["tenant"], **{name: old[name]}) for name in ("run_id", "trace_id", "call_id")},
        "tool, code and a week": Filters("tenant0", tool="tenant0_tool7", code="cpu_limit", since="7d"),
        "no such tool": Filters("tenant0", tool="none"),
        "common values that never meet": Filters("tenant0", kind="decision", status="ok"),
    }
    for label, filters in searches.items():
        _timed(f"page of 50: {label}", partial(page, filters))
    for tenant, days, step in (
        ("tenant0", 1, "minute"),
        ("tenant0", _DAYS, "hour"),
        (None, _DAYS, "day"),
        (None, _DAYS, "hour"),
    ):
        _timed(f"counts: {tenant or 'all'}, {days} days by {step}", partial(count, tenant, days, step))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--only-search", action="store_true")
    given = parser.parse_args()
    root, export, key = given.root.resolve(), given.root / "tenant0.jsonl", given.root / "key.pem"
    if not root.exists():
        # In a process of its own, since each command's peak memory starts from this one's.
        (filling := multiprocessing.Process(target=_fill, args=(root, given.records))).start()
        filling.join()
    if not given.only_search:
        _command("index, from nothing", "reindex", "-w", root)
        _command("verify", "verify", "-w", root)
        _command(
            "export one tenant (half of the records)",
            "export",
            "-w",
            root,
            "--tenant",
            "tenant0",
            "-o",
            export,
        )
        key.write_bytes(
            subprocess.check_output([sys.executable, "-m", "callwarden", "audit", "public-key", "-w", root])
        )
        _command("verify that export", "verify", export, "--public-key", key)
        export.unlink()
        _command(
            "erase one end user", "erase", "-w", root, "--tenant", "tenant0", "--end-user", "user18", "--yes"
        )
    _searches(root / ".callwarden")
    for name in ("state.db", "search.db"):
        print(f"{name:<44}{(root / '.callwarden' / name).stat().st_size / 1e6:8.0f} MB")


if __name__ == "__main__":
    main()
