"""Whatever steps and reports come, in whatever order, a task's events tell one story."""

import contextlib
import itertools
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.audit.journal import Journal
from callwarden.pipeline.progress import Progress
from callwarden.pipeline.result import Result
from callwarden.store.store import Store
from callwarden.tasks import book, events, rows
from callwarden.tasks.tables import tasks

KEPT = 6
HAPPENINGS = st.one_of(
    st.tuples(st.sampled_from("abc"), st.sampled_from(["running", "pending_approval", "ok"])),
    st.builds(Progress, done=st.integers(0, 3), total=st.none(), message=st.text(max_size=3)),
    st.sampled_from(["failed", "cancelled"]),
)
_ids = map(str, itertools.count())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with contextlib.closing(Store(tmp_path_factory.mktemp("state"), "node")) as opened:
        yield opened


@settings(derandomize=True, deadline=None)
@given(st.lists(HAPPENINGS, max_size=25))
def test_events_have_no_gaps_and_the_last_tells_the_present_state(store, happenings):
    journal, task_id = Journal(store), next(_ids)
    row = {column.name: None if column.nullable else "" for column in tasks.c}
    status, progress, steps = "queued", None, {}
    with journal.transaction(), mock.patch.object(events, "KEPT", KEPT):
        journal.execute(
            rows.CREATE,
            **row | {"id": task_id, "caller": "{}", "status": status, "last_event": 0, "claims": 1},
        )
        events.append(journal, task_id)
        for happening in happenings:
            is_open = status in rows.OPEN
            if isinstance(happening, Progress):
                events.append(journal, task_id, progress=happening)
                progress = happening if is_open else progress
            elif isinstance(happening, str):
                book.end(journal, task_id, Result("", happening))
                status = happening if is_open else status
            else:
                name, now = happening
                book.note_step(journal, task_id, name, call_id=name, status=now, is_open=int(now != "ok"))
                steps[name] = "ok" if steps.get(name) == "ok" else now
                if is_open and (left := set(steps.values()) - {"ok"}):
                    status = "running" if "running" in left else "pending_approval"
    told, stored = events.after(store, task_id, 0), rows.by_id(store.reading, task_id)
    last = stored["last_event"]
    assert [event.seq for event in told] == list(range(1, last + 1))[-KEPT:]
    assert (told[-1].status, told[-1].progress, stored["status"]) == (status, progress, status)
    assert all(event.status in rows.OPEN for event in told[:-1])
