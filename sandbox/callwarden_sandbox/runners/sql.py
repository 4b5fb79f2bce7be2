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
from callwarden_sandbox.sql.session import Session

_MB_FOR_EACH_THREAD = 128
_CUT = (
    "These are only the first {count} rows, because of the {limit} limit. To see the rest, narrow the request: "
    "filter, aggregate, ask for fewer columns, or order by a key and go on after the last row."
)


def load(engine: str) -> Runner:
    importlib.import_module(f"callwarden_sandbox.sql.{engine}")
    gc.set_threshold(
        100_000
    )  # Each row is a list, and at the default a result would set off many collections.
    return _handle


@as_refusals()
def _handle(request: dict[str, Any], opening: bytes) -> bytes:
    session = _session(opening)
    if request["do"] == "list_tables":
        return to_json(session.list_tables())
    if request["do"] == "describe_table":
        return to_json(session.describe_table(request["table"]))

    touched = session.check(request["sql"])
    columns = [f"{table}.{column}" for table, names in touched.columns.items() for column in names]
    if request["do"] == "check":
        return to_json({"tables": touched.tables, "columns": columns})
    allowed = request["allowed"]
    if not (set(touched.tables) <= set(allowed["tables"]) and set(columns) <= set(allowed["columns"])):
        raise Failed(
            Fault("source_changed", "The source's tables changed meanwhile. Try again."), retryable=True
        )

    room = request["output_mb"] * MB * 9 // 10  # The rest is for the columns and the notice.
    table = session.query(request["sql"], request["parameters"], request["rows"], room)
    count = len(table["rows"])
    if table["truncated"]:
        table["notice"] = _CUT.format(count=count, limit="row" if count == request["rows"] else "size")
    return b"%d %d %s" % (count, table["truncated"], to_json(table))  # So that the service need not parse it.


@functools.cache
def _session(opening: bytes) -> Session:
    given = from_json(opening)
    rules = DataRules.model_validate(given["rules"])
    if "conninfo" in given:
        from callwarden_sandbox.sql import postgres

        return postgres.open_session(given["conninfo"], rules, timeout_seconds=given["wall_seconds"])

    from callwarden_sandbox.sql import duck

    threads = max(1, min(len(os.sched_getaffinity(0)), given["memory_mb"] // _MB_FOR_EACH_THREAD, 16))
    return duck.open_session(
        given["path"],
        rules,
        memory_mb=given["memory_mb"],
        threads=threads,
        spill_dir="/disk",
        spill_mb=given["spill_mb"],
    )
