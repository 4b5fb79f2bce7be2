"""Times the query tools against hand-written SQL run directly: python -m benchmarks.analytics [--postgres]

Tool and SQL take turns, so that a busy machine slows both. No call is answered from the result cache.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks.governed import output, serving

_TABLES = """
CREATE TABLE customers AS SELECT CAST(n AS INT) AS customer_id, 'customer ' || n AS name, 'region ' || n % 8 AS region
FROM generate_series(0, 49999) AS g(n);
CREATE TABLE sales AS SELECT CAST(n AS INT) AS sale_id,
  DATE '2024-01-01' + CAST(FLOOR(n * 730.0 / {rows}) AS INT) AS sold_on,
  CAST(n * CAST(7919 AS BIGINT) % 50000 AS INT) AS customer_id, 'channel ' || n % 5 AS channel,
  CAST(n * CAST(104729 AS BIGINT) % 99991 * 0.01 AS DECIMAL(10, 2)) AS amount
FROM generate_series(0, {rows} - 1) AS g(n);
ANALYZE;
"""
_DIMENSION = {"dimension": {"is_time": False}}
_MODEL = {
    "name": "shop",
    "datasets": [
        {
            "name": "sales",
            "source": "sales",
            "primary_key": ["sale_id"],
            "fields": [
                {"name": "sale_id", "expression": "sale_id"},
                {"name": "sold_on", "expression": "sold_on", "dimension": {"is_time": True}},
                {"name": "channel", "expression": "channel", **_DIMENSION},
                {"name": "amount", "expression": "amount"},
            ],
        },
        {
            "name": "customers",
            "source": "customers",
            "fields": [{"name": name, "expression": name, **_DIMENSION} for name in ("name", "region")],
        },
    ],
    "relationships": [
        {
            "name": "buyer",
            "from": "sales",
            "to": "customers",
            "from_columns": ["customer_id"],
            "to_columns": ["customer_id"],
        }
    ],
    "metrics": [
        {"name": "revenue", "expression": "SUM(sales.amount)"},
        {"name": "average_sale", "expression": "AVG(sales.amount)"},
        {"name": "buyers", "expression": "COUNT(DISTINCT sales.customer_id)"},
    ],
}
_JOINED = "sales LEFT JOIN customers USING (customer_id)"
_IN_2025 = "sold_on >= DATE '2025-01-01' AND sold_on < DATE '2026-01-01'"
_CHANNEL = [{"dimension": "channel", "values": ["channel 2"]}]

CASES = {
    "sum by month and channel": (
        "aggregate_metric",
        {"metrics": ["revenue"], "dimensions": ["channel"], "grain": "month"},
        "SELECT date_trunc('month', sold_on), channel, SUM(amount) FROM sales GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    "sum and average, joined and filtered": (
        "aggregate_metric",
        {"metrics": ["revenue", "average_sale"], "dimensions": ["region"], "filters": _CHANNEL},
        f"SELECT region, SUM(amount), AVG(amount) FROM {_JOINED} WHERE channel = 'channel 2' GROUP BY 1 ORDER BY 1",
    ),
    "distinct count by quarter": (
        "aggregate_metric",
        {"metrics": ["buyers"], "grain": "quarter", "period": "2025"},
        f"SELECT date_trunc('quarter', sold_on), COUNT(DISTINCT customer_id) FROM sales WHERE {_IN_2025} "
        "GROUP BY 1 ORDER BY 1",
    ),
    "year over year by region": (
        "compare_periods",
        {"metric": "revenue", "period": "2025", "baseline": "year_over_year", "dimensions": ["region"]},
        f"SELECT region, SUM(amount) FILTER (WHERE {_IN_2025}), SUM(amount) FILTER (WHERE NOT ({_IN_2025})) "
        f"FROM {_JOINED} WHERE sold_on >= DATE '2024-01-01' AND sold_on < DATE '2026-01-01' GROUP BY 1",
    ),
    "top of 50,000 customers": (
        "rank_entities",
        {"metric": "revenue", "dimension": "name"},
        f"SELECT name, SUM(amount) FROM {_JOINED} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {{limit}}",
    ),
    "largest records": (
        "query_dataset",
        {"dataset": "sales", "filters": _CHANNEL, "order_by": "amount", "direction": "descending"},
        "SELECT sale_id, sold_on, channel, amount FROM sales WHERE channel = 'channel 2' "
        "ORDER BY amount DESC, sale_id LIMIT {limit}",
    ),
    "one month's sum": (
        "aggregate_metric",
        {"metrics": ["revenue"], "period": "June 2025"},
        "SELECT SUM(amount) FROM sales WHERE sold_on >= DATE '2025-06-01' AND sold_on < DATE '2025-07-01'",
    ),
}


def _source(stack, folder, rows, postgres):
    """The source's entry in callwarden.yaml, and a direct connection to it."""
    if postgres:
        import psycopg

        from tests.support.postgres import postgres_server

        conninfo = stack.enter_context(postgres_server()).create_database("shop", _TABLES.format(rows=rows))
        return {"postgres": conninfo}, stack.enter_context(psycopg.connect(conninfo, autocommit=True))
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.execute(_TABLES.format(rows=rows))
    return {"path": "shop.duckdb"}, stack.enter_context(
        duckdb.connect(folder / "shop.duckdb", read_only=True)
    )


def _timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), (time.perf_counter() - began) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--postgres", action="store_true", help="needs initdb and postgres on PATH")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source, direct = _source(stack, folder, options.rows, options.postgres)
        (folder / "callwarden.yaml").write_text(
            json.dumps({"sources": {"shop": source | {"tenants": ["acme"]}}})
        )
        (folder / "models").mkdir()
        (folder / "models/shop.json").write_text(json.dumps({"version": "0.2.0", "semantic_model": [_MODEL]}))
        _, client = stack.enter_context(serving(folder))
        print("| Question | First call, ms | Tool, ms | Direct SQL, ms | Ratio |\n|---|---|---|---|---|")
        for name, (tool, arguments, sql) in CASES.items():
            ours, theirs = [], []
            for limit in range(200, 201 + options.rounds):  # A new limit is a new cache key.
                table, spent = _timed(output, client, tool, arguments | {"limit": limit})
                ours.append(spent)
                rows, spent = _timed(lambda text: direct.execute(text).fetchall(), sql.format(limit=limit))
                theirs.append(spent)
                _check(table["rows"], rows)
            tool_ms, direct_ms = statistics.median(ours[1:]), statistics.median(theirs[1:])
            print(
                f"| {name} | {ours[0]:.0f} | {tool_ms:.1f} | {direct_ms:.1f} | {tool_ms / direct_ms:.2f} |",
                flush=True,
            )


def _check(ours, theirs):
    """Every exact figure of the direct query is in the tool's answer."""
    figures = {str(cell) for row in theirs for cell in row if type(cell).__name__ in ("int", "Decimal")}
    missing = {each for each in figures if len(each.partition(".")[2]) <= 2} - {
        str(c) for row in ours for c in row
    }
    assert len(ours) == len(theirs) and not missing, (ours[:3], theirs[:3])


if __name__ == "__main__":
    main()
