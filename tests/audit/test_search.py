"""The index finds what a scan finds."""

import asyncio
import contextlib
import itertools
import json
import random
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwarden.audit import index
from callwarden.audit.archive import opened
from callwarden.audit.committer import Committer
from callwarden.audit.query import BadQuery, Filters, stamp
from callwarden.audit.reader import AuditReader
from callwarden.identity import failures
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.store.store import Store
from tests.audit.support import append, audit, call, change, listed, said

START = datetime(2026, 3, 1, tzinfo=UTC)
VALUES = {
    name: [f"{name}{n}" for n in range(3)]
    for name in ("tenant", "end_user", "tool", "status", "code", "run_id", "trace_id")
}


def at(seconds):
    return stamp(START + timedelta(seconds=seconds))


@pytest.fixture(scope="module")
def filled(tmp_path_factory, place_state):
    place_state(root := tmp_path_factory.mktemp("search"))
    pick = random.Random(1)
    # The clock is not steady, so records are not in the order of their times.
    rows = [
        {name: pick.choice(each) for name, each in VALUES.items()}
        | {"time": at(n * 3 + pick.randint(-200, 200)), "call_id": f"c{n}"}
        for n in range(600)
    ]
    calls = [
        call(
            row["tenant"],
            n,
            row["end_user"],
            **{k: v for k, v in row.items() if k not in ("tenant", "end_user")},
        )
        for n, row in enumerate(rows)
    ]
    with (
        opened(append(root, calls) / ".callwarden") as archive,
        mock.patch.multiple(index, _BATCH=70, _STAGED_BATCH=70, _PROBE=20),
    ):
        while archive.index.advance():
            pass
        yield archive, rows


@given(
    st.fixed_dictionaries(
        {},
        optional={name: st.sampled_from(each) for name, each in VALUES.items()}
        | {"since": st.integers(-300, 900).map(at), "until": st.integers(900, 2100).map(at)},
    ),
    st.integers(1, 100),
)
def test_pages_hold_each_match_once(filled, asked, size):
    archive, rows = filled
    expected = [
        row["call_id"]
        for row in rows
        if all(row[name] == asked[name] for name in asked.keys() & VALUES)
        and asked.get("since", "") <= row["time"] < asked.get("until", "~")
    ]
    for read, position, order in ((archive.older, None, -1), (archive.newer, 0, 1)):
        found, more = [], True
        while more:
            page, position, more = read(Filters(**asked).checked(), position, size)
            found += [row["call_id"] for row in page]
        assert found[::order] == expected


def test_times_are_read_as_people_write_them(tmp_path):
    root = append(tmp_path, [call("acme", 1, time=at(0)), call("acme", 2, time=at(7200)), call("acme", 3)])

    def found(*words):
        return [each["call_id"] for each in listed("-w", root, "--caller", "bot", "--outcome", "ok", *words)]

    assert found("--since", "2026-03-01", "--until", "2026-03-02") == ["c1", "c2"]
    assert found("--until", "2026-03-01T03:00+01:00") == ["c1"]
    assert found("--since", "15m") == ["c3"]
    assert "is not a time" in audit("list", "-w", root, "--since", "01/02/2026").output
    assert "is later than" in audit("list", "-w", root, "--since", "1h", "--until", "2h").output


def test_the_index_follows_a_restored_audit_and_survives_a_damaged_record(tmp_path):
    root = append(tmp_path, [call("acme", n) for n in range(5)])
    assert len(listed("-w", root, "--tool", "t")) == 5
    change(root, "DELETE FROM audit WHERE id > 2; UPDATE audit SET envelope = '{' WHERE id = 1")
    append(root, [call("acme", n, tool="other") for n in range(9)])
    assert [each["kind"] for each in listed("-w", root, "--tool", "t")] == ["unreadable", "outcome"]
    assert len(listed("-w", root, "--tool", "other")) == 9


def test_counts_take_each_call_once(tmp_path):
    hour = {"time": at(3700)}
    records = [
        *(
            ("acme", "decision", {"status": status, "tool": "t", **hour}, {})
            for status in ("allowed", "pending_approval", "denied")
        ),
        ("acme", "check", {"status": "denied", **hour}, {}),
        ("acme", "overload", {"status": "denied", "calls": 4, **hour}, {}),
        call("acme", 0, status="failed", code="cpu_limit", **hour),
        *(call("acme", n, time=at(n), ms=n) for n in range(1, 101)),
        call("globex", 1, time=at(1)),
    ]
    period = ("--since", "2026-03-01", "--until", "2026-03-01T03:00", "--step", "hour", "--json")
    found = json.loads(said("counts", "-w", append(tmp_path, records), "--tenant", "acme", *period))
    numbers = [
        [each[name] for name in ("calls", "denied", "held", "limits_hit")] for each in found["buckets"]
    ]
    assert numbers == [[100, 0, 0, 0], [6, 5, 1, 5], [0, 0, 0, 0]]
    assert [found["total"][name] for name in ("p50_ms", "p95_ms", "limits")] == [
        50,
        95,
        {"cpu_limit": 1, "overload": 4},
    ]
    assert json.loads(said("counts", "-w", tmp_path, *period))["total"]["calls"] == 107


def test_a_day_of_failed_logins_makes_few_records_and_loses_no_count():
    logins, records, numbers = failures.FailedLogins(), [], itertools.count()
    for second in range(0, 86_400, 10):
        logins.count(Unauthenticated("", "unknown_key"), f"192.0.2.{next(numbers) % 250}")
        with mock.patch.object(failures.time, "monotonic", lambda: second):  # noqa: B023
            records += logins.due()
    rows = [record.row("w", 1, "") for record in [*records, *logins.due(stopping=True)]]
    assert len(rows) <= failures.BURST + 86_400 / failures.REFILL_SECONDS + 1
    assert sum(json.loads(row["envelope"])["attempts"] for row in rows) == 8640
    assert max(len(row["envelope"] + row["details"]) for row in rows) < 1000


def test_the_reader_gives_a_run_in_pages_and_refuses_a_made_up_token(tmp_path):
    root = append(
        tmp_path, [call(tenant, n, run_id="r") for n in range(1001) for tenant in ("acme", "globex")]
    )
    auditor = Caller("acme", "aud", ("auditor",))

    async def read():
        with contextlib.closing(Store(root / ".callwarden", "node")) as store:
            async with contextlib.aclosing(Committer(store)) as committer:
                reader = AuditReader(store, committer)
                for token in ("12", "é", "AAAA" * 20):
                    with pytest.raises(BadQuery):
                        await reader.run(auditor, "r", token)
                first = await reader.run(auditor, "r")
                return first, await reader.run(auditor, "r", first.next_page_token)

    first, last = asyncio.run(read())
    assert [(each["tenant"], each["call_id"]) for each in first.records + last.records] == [
        ("acme", f"c{n}") for n in range(1001)
    ]
    assert last.next_page_token == ""
