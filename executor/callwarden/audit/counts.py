"""Calls over time, from tallies by the minute, hour and day that the search index keeps."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from callwarden.audit.query import BadQuery, seconds_of, stamp

STEPS = {"minute": 60, "hour": 3600, "day": 86_400}
MAX_BUCKETS = 1500
_USUAL_BUCKETS = 200
_BOUNDS = [factor * 10**power for power in range(7) for factor in (1, 1.5, 2, 3, 5, 7)]
"""Of the latency histogram, in milliseconds."""
_OTHER_LIMITS = ("rate_limited", "budget_exceeded", "repeated_call", "too_many_held", "overload")
_BUCKET = " ".join(f"WHEN ms <= {bound} THEN {index}" for index, bound in enumerate(_BOUNDS))

SCHEMA = """
    CREATE TABLE IF NOT EXISTS tallies (
        step, start, tenant, measure, name, calls, PRIMARY KEY (step, start, tenant, measure, name)
    ) WITHOUT ROWID
"""
# A call counts once, at the record that ends it. One that was held counts there too, as held.
ADD = f"""
    WITH ended AS MATERIALIZED (
        SELECT CAST(strftime('%s', substr(time, 1, 16)) AS INTEGER) AS minute, tenant, status,
            CASE kind WHEN 'overload' THEN kind ELSE code END AS code,
            CASE WHEN NOT veiled THEN tool END AS tool,
            CASE {_BUCKET} END AS bucket, sum(coalesce(calls, 1)) AS calls
        FROM entries NOT INDEXED
        WHERE id > :after AND kind IN ('decision', 'outcome', 'replay', 'overload') AND status != 'allowed'
            AND NOT (kind = 'replay' AND status = 'pending_approval')
        GROUP BY 1, 2, 3, 4, 5, 6
    ), measured AS (
        SELECT minute, tenant, 'statuses' AS measure, status AS name, calls FROM ended
        UNION ALL SELECT minute, tenant, 'codes', code, calls FROM ended WHERE status != 'pending_approval'
        UNION ALL SELECT minute, tenant, 'tools', tool, calls FROM ended WHERE status != 'pending_approval'
        UNION ALL SELECT minute, tenant, 'latency', bucket, calls FROM ended
    )
    INSERT INTO tallies SELECT column1, minute - minute % column1, tenant, measure, name, sum(calls)
    FROM measured, (VALUES (60), (3600), (86400)) WHERE name IS NOT NULL AND minute IS NOT NULL GROUP BY 1, 2, 3, 4, 5
    ON CONFLICT (step, start, tenant, measure, name) DO UPDATE SET calls = calls + excluded.calls
"""
_READ = """
    SELECT start, measure, name, sum(calls) FROM tallies
    WHERE step = :step AND start >= :first AND start < :end AND tenant = coalesce(:tenant, tenant) GROUP BY 1, 2, 3
"""

type _Tally = defaultdict[str, Counter[Any]]


def read(
    execute: Callable[..., sqlite3.Cursor], tenant: str | None, since: str, until: str, step: str | None
) -> dict[str, Any]:
    """Whole steps, in UTC, from the one that holds `since`. Steps without calls are there too."""
    begin, end = seconds_of(since), seconds_of(until)
    step = step or next((name for name, size in STEPS.items() if end - begin <= size * _USUAL_BUCKETS), "day")
    if step not in STEPS or end - begin > STEPS[step] * MAX_BUCKETS:
        raise BadQuery(f"The step must be minute, hour or day, and the period at most {MAX_BUCKETS} steps.")
    size = STEPS[step]
    starts = range(int(begin // size * size), int(-(-end // 1)), size)
    tallies: dict[int, _Tally] = {start: defaultdict(Counter) for start in starts}
    total: _Tally = defaultdict(Counter)
    asked = {"step": size, "first": starts.start, "end": starts.stop, "tenant": tenant}
    for start, measure, name, calls in execute(_READ, asked):
        tallies[start][measure][name] += calls
        total[measure][name] += calls
    return {
        "step": step,
        "buckets": [
            {"start": stamp(datetime.fromtimestamp(start, UTC)), **_summary(tally)}
            for start, tally in tallies.items()
        ],
        "total": _summary(total) | {name: dict(total[name].most_common()) for name in ("tools", "codes")},
    }


def _summary(tally: _Tally) -> dict[str, Any]:
    statuses = {name: calls for name, calls in tally["statuses"].items() if name != "pending_approval"}
    limits = {
        code: n for code, n in tally["codes"].items() if code.endswith("_limit") or code in _OTHER_LIMITS
    }
    return {
        "calls": sum(statuses.values()),
        "denied": statuses.get("denied", 0),
        "held": tally["statuses"]["pending_approval"],
        "limits_hit": sum(limits.values()),
        "statuses": statuses,
        "limits": limits,
        **{f"p{rank}_ms": _percentile(tally["latency"], rank) for rank in (50, 95, 99)},
    }


def _percentile(histogram: Counter[int], rank: int) -> float | None:
    left = histogram.total() * rank / 100
    for index, calls in sorted(histogram.items()):
        if left <= calls:
            low = _BOUNDS[index - 1] if index else 0
            return round(float(low + (_BOUNDS[index] - low) * left / calls), 1)
        left -= calls
    return None
