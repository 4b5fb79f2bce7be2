"""Runs SQL on one source. The supervisor gives a worker only requests that open it the same way."""

import functools
import gc
import importlib
import os
from typing import Any

from pydantic_core import from_json, to_json

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.inside.worker import Runner
from callwarden_sandbox.limits import MB
from callwarden_sandbox.runners.refusals import as_refusals
from callwarden_sandbox.runners.stamps import Stamp
from callwarden_sandbox.sql.session import Session, Touched

_MB_FOR_EACH_THREAD = 128
_CUT = (
    "These are only the first {count} rows, because of the {limit} limit. To see the rest, narrow the request: "
    "filter, aggregate, ask for fewer columns, or order by a key and go on after the last row."
)


def load(engine: str) -> Runner:
    importlib.import_module(f"callwarden_sandbox.sql.{engine}")
    # Each row is a list, and at the default a result would set off many collections.
    gc.set_threshold(100_000)
    return _handle


@as_refusals()
def _handle(request: dict[str, Any], opening: bytes) -> bytes:
    session = _session(opening)
    if request["do"] == "list_tables":
        return to_json(_listing(session))
    if request["do"] == "describe_table":
        return to_json(session.describe_table(request["table"]))
    if request["do"] == "keys":
        return to_json(session.keys(request["table"]))

    touched = _for_policy(session.check(request["sql"]))
    if request["do"] == "check":
        return to_json(touched)
    if not all(set(names) <= set(request["allowed"][kind]) for kind, names in touched.items()):
        raise Failed(
            Fault("source_changed", "The source's tables changed meanwhile. Try again."), retryable=True
        )

    room = request["output_mb"] * MB * 9 // 10  # The rest is for the columns and the notice.
    table = session.query(request["sql"], request["parameters"], request["rows"], room)
    count = len(table["rows"])
    if table["truncated"]:
        table["notice"] = _CUT.format(count=count, limit="row" if count == request["rows"] else "size")
    return b"%d %d %s" % (count, table["truncated"], to_json(table))  # So that the service need not parse it.


def _for_policy(touched: Touched) -> dict[str, list[str]]:
    columns = [f"{table}.{column}" for table, names in touched.columns.items() for column in names]
    return {"tables": touched.tables, "columns": columns}


def _listing(session: Session) -> dict[str, Any]:
    listing, tables = session.list_tables(), []
    for summary in listing["tables"]:
        columns, least = session.outline(summary["name"])
        tables.append({"summary": summary, "columns": columns, "least": _for_policy(least)})
    return listing | {"tables": tables}


@functools.cache
def _session(opening: bytes) -> Session:
    given = from_json(opening)
    rules = DataRules.model_validate(given["rules"])
    if "conninfo" in given:
        from callwarden_sandbox.sql import postgres

        return postgres.open_session(given["conninfo"], rules, timeout_seconds=given["wall_seconds"])

    from callwarden_sandbox.sql import duck

    threads = max(1, min(len(os.sched_getaffinity(0)), given["memory_mb"] // _MB_FOR_EACH_THREAD, 16))
    limits = {name: given[name] for name in ("memory_mb", "spill_mb")}
    try:
        session = duck.open_session(given["path"], rules, threads=threads, spill_dir="/disk", **limits)
    except Failed as error:
        if error.code != "source_busy":
            _require_unchanged(given["stamps"])
        raise
    _require_unchanged(given["stamps"])
    return session


def _require_unchanged(stamps: dict[str, list[int]]) -> None:
    """A mount can show a file that has since been replaced, or a log that a writer has since merged."""
    if any(Stamp.of(os.stat(path)) != tuple(stamp) for path, stamp in stamps.items()):
        raise Failed(
            Fault("source_replaced", "The source keeps changing. Try again shortly."), retryable=True
        )
