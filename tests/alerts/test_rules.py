"""Schedules and conditions, as plain values."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.alerts import schedule
from callwarden.alerts.rule import Rule
from callwarden_policy.errors import Failed, Invalid


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 9 * * *", "2026-03-28T00:00", ["03-28 08:00", "03-29 07:00"]),
        ("30 2 * * *", "2026-03-28T12:00", ["03-29 01:00", "03-30 00:30"]),  # 2:30 is skipped.
        ("30 2 * * *", "2026-10-24T12:00", ["10-25 00:30", "10-26 01:30"]),  # 2:30 comes twice.
        ("30 2 * * *", "2026-10-25T01:10", ["10-26 01:30"]),  # From between the two.
        ("0 * * * *", "2026-10-24T23:30", ["10-25 00:00", "10-25 01:00", "10-25 02:00"]),
        ("0 9 L * *", "2026-02-01T00:00", ["02-28 08:00", "03-31 07:00"]),
    ],
)
def test_times_in_berlin(cron, start, expected):
    moment = datetime.fromisoformat(f"{start}Z")
    found = [moment := schedule.after(cron, "Europe/Berlin", moment) for _ in expected]
    assert [f"{each:%m-%d %H:%M}" for each in found] == expected


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["*/15 * * * *", "30 2 * * *", "0 0 * * SUN", "0,30 1-3 * * *", "0 9 1 * *"]),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.sampled_from(["2026-03-28", "2026-04-04", "2026-09-05", "2026-10-03", "2026-10-24"]),
    st.integers(0, 2 * 86_400),
    st.integers(0, 400 * 86_400),
)
def test_the_next_time_is_ahead_and_keeps_the_shortest_interval(cron, zone, day, offset, outage):
    due = schedule.after(cron, zone, datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(0, offset))
    now = due + timedelta(seconds=outage)
    following = schedule.following(cron, zone, due, now, 900)
    assert now < following < now + timedelta(days=32)
    assert following - due >= timedelta(seconds=900)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("0123456789*/,-L#W²", max_size=5), min_size=4, max_size=6).map(" ".join) | st.text())
def test_any_text_is_a_schedule_or_invalid(cron):
    try:
        schedule.check(cron, 900)
    except Invalid as error:
        assert error.faults[0].field == "schedule"
    else:
        assert schedule.after(cron, "UTC", now := datetime.now(UTC)) > now


@pytest.mark.parametrize("cron", ["*/7 * * * *", "0,55 0,23 * * *", "0,55 0,23 1,31 * *", "* * * * * *"])
def test_the_shortest_gap_counts_wherever_it_is(cron):
    with pytest.raises(Invalid, match="the least is 360 s"):
        schedule.check(cron, 360)


@pytest.mark.parametrize(
    ("condition", "threshold", "row", "expected"),
    [
        ("above", 0.1, ["0.10"], False),
        ("above", 2**53, [2**53 + 1], True),
        ("below", -1, [-1.5], True),
        ("rises_by", 5, [15, 10, 5, 50.0], True),
        ("rises_by", 5, [5, 10, -5, -50.0], False),
        ("falls_by", 5, [5, 10, -5, -50.0], True),
        ("falls_by_percent", 51, [5, 10, -5, -50.0], False),
        ("rises_by_percent", 50, [15, 10, 5, 50.0], True),
    ],
)
def test_conditions(condition, threshold, row, expected):
    assert Rule({"condition": condition, "threshold": threshold}).is_breached({"rows": [row]}) is expected


@pytest.mark.parametrize("rows", [[], [[None]], [["NaN"]], [["2026-01-01"]]])
def test_no_number_is_neither_breach_nor_recovery(rows):
    with pytest.raises(Failed):
        Rule({"condition": "above", "threshold": 1}).is_breached({"rows": rows})
