"""Scores and times the analysis tools. Run: python -m benchmarks.analysis --data FOLDER

FOLDER has root_cause/ (RobustSpot's incidents) and anomalies/ (series of the Numenta Anomaly Benchmark).
"""

import statistics
import tempfile
import time
from pathlib import Path

import click
import duckdb

from benchmarks import analysis_scores as scores
from tests.analytics.trade import computed, dimension, document, ours
from tests.support.service import serving

_SALES = """
CREATE TABLE sales AS
SELECT DATE '2024-01-01' + CAST(i * 731 // {rows} AS INT) AS day, 'r' || hash(i) % 8 AS region,
       'c' || hash(i + 1) % 12 AS category, 'ch' || hash(i * 3) % 4 AS channel, 't' || hash(i * 7) % 3 AS tier,
       CAST(hash(i * 11) % 10000 / IF(day >= '2025-01-01' AND region = 'r1' AND channel = 'ch2', 200, 100)
            AS DECIMAL(10, 2)) AS amount, CAST(hash(i * 13) % 5 AS INT) AS quantity
FROM range({rows}) AS numbers(i)
"""
_DIMENSIONS = ["region", "category", "channel", "tier"]
_PERIODS = {"2025": ("2025-01-01", "2026-01-01"), "January 2025": ("2025-01-01", "2025-02-01")}
# Each tool's arguments, and the grouping and sums of the one scan that it is set against.
_CALLS = {
    "detect_anomaly": ({"metric": "revenue"}, "day, sum(amount)"),
    "find_correlation": ({"metrics": ["revenue", "units"]}, "day, sum(amount), sum(quantity)"),
    "segment_analysis": (
        {"metric": "revenue", "dimensions": _DIMENSIONS[:2]},
        "region, category, sum(amount)",
    ),
    "root_cause_analysis": ({"metric": "revenue"}, f"{', '.join(_DIMENSIONS)}, sum(amount)"),
}


def model(table, dimensions, **metrics):
    fields = [dimension("day", is_time=True), *map(dimension, dimensions)]
    return {
        "name": table,
        **ours(source="data"),
        "datasets": [{"name": table, "source": table, "fields": fields}],
        "metrics": [computed(name, sql) for name, sql in metrics.items()],
    }


def served(folder, models):
    settings = "sources: {data: {path: data.duckdb, tenants: [acme]}}"
    return serving(folder, {"callwarden.yaml": settings, "models/all.json": document(*models)})


def output_of(client, tool, arguments):
    result = client.call(tool, arguments)
    assert result.status == "ok", (arguments, result)
    return result.output


def load(folder, data, incidents, series):
    """Periods are whole days, so each minute of an incident becomes a day."""
    with duckdb.connect(folder / "data.duckdb") as connection:
        for n, case in enumerate(incidents):
            connection.execute(
                f"CREATE TABLE incident{n} AS SELECT *, DATE '2025-01-05' + CAST((min::BIGINT - ?) // 60 AS INT) "
                "AS day FROM read_csv(?, all_varchar = true)",
                [case["anomaly_time"], str(data / "root_cause" / case["file"])],
            )
            rate = f"SUM(CAST(incident{n}.value AS DOUBLE)) / SUM(CAST(incident{n}.cnt AS DOUBLE))"
            yield model(f"incident{n}", case["dimensions"], rate=rate)
        for n, case in enumerate(series):
            connection.execute(
                f"CREATE TABLE series{n} AS SELECT timestamp AS day, value FROM read_csv(?)",
                [str(data / "anomalies" / case["file"])],
            )
            yield model(f"series{n}", [], level=f"AVG(series{n}.value)")


def quality(data, folder):
    """Scores what the tools return over gRPC, and counts where the bare methods say the same."""
    incidents, series = (
        scores.read_lines(data / "root_cause/cases.jsonl"),
        scores.read_lines(data / "anomalies/labels.jsonl"),
    )
    with served(folder, list(load(folder, data, incidents, series))) as service:
        client = service.client()
        for n, case in enumerate(incidents):
            asked = {
                "model": f"incident{n}",
                "metric": "rate",
                "period": "2025-01-05",
                "baseline": "January 1-4, 2025",
            }
            case["found"] = output_of(client, "root_cause_analysis", asked)["causes"]
            case["same"] = case["found"] == scores.found_causes(
                case, scores.read_rows(data / "root_cause" / case["file"])
            )
        for n, case in enumerate(series):
            rows = scores.read_rows(data / "anomalies" / case["file"])
            minutes = [row["timestamp"][:16].replace(" ", "T") for row in rows]
            output = output_of(
                client, "detect_anomaly", {"model": f"series{n}", "metric": "level", "grain": "minute"}
            )
            found = [minutes.index(row[0][:16]) for row in output["rows"]]
            case["raw"], case["same"] = (
                scores.nab_raw(case, rows, found),
                found == scores.found_anomalies(rows),
            )
    print("| Score | Part | Cases | Value | As the bare method |\n|---|---|---|---|---|")
    for part, cases in scores.halves(incidents, lambda case: case["id"].rsplit("_", 1)[-1]).items():
        value = scores.f1([(case["found"], case["cause"]) for case in cases])
        print(
            f"| Root cause F1 | {part} | {len(cases)} | {value:.3f} | {sum(case['same'] for case in cases)} |"
        )
    for part, cases in scores.halves(series, lambda case: case["id"]).items():
        value = scores.nab(sum(case["raw"] for case in cases), sum(len(case["windows"]) for case in cases))
        print(
            f"| NAB, whole series seen | {part} | {len(cases)} | {value:.1f} | {sum(case['same'] for case in cases)} |"
        )


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def speed(rows, folder, runs=7):
    with duckdb.connect(folder / "data.duckdb") as connection:
        connection.execute(_SALES.format(rows=rows))
    sales = model("sales", _DIMENSIONS, revenue="SUM(sales.amount)", units="SUM(sales.quantity)")
    print("\n| Tool | Period | Tool, ms | One grouped scan, ms | Ratio |\n|---|---|---|---|---|")
    with (
        served(folder, [sales]) as service,
        duckdb.connect(folder / "data.duckdb", read_only=True) as connection,
    ):
        client = service.client()
        for period, (start, end) in _PERIODS.items():
            for tool, (arguments, selected) in _CALLS.items():
                times = []
                for run in range(runs + 1):
                    # It excludes nothing, and keeps the result cache out of the timing.
                    floor = {"dimension": "day", "op": "ge", "values": [f"2020-01-{run + 1:02}"]}
                    sql = (
                        f"SELECT {selected} FROM sales WHERE day >= '{start}' AND day < '{end}' GROUP BY ALL"
                    )
                    asked = {**arguments, "period": period, "filters": [floor]}
                    times.append(
                        (
                            seconds(output_of, client, tool, asked),
                            seconds(lambda sql: connection.execute(sql).fetchall(), sql),
                        )
                    )
                tool_ms, scan_ms = (1000 * statistics.median(each[1:]) for each in zip(*times, strict=True))
                print(
                    f"| {tool} | {period} | {tool_ms:.0f} | {scan_ms:.0f} | {tool_ms / scan_ms:.1f} |",
                    flush=True,
                )


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="Without it, nothing is scored.")
@click.option("--rows", default=10_000_000, help="The size of the timed table; 0 to time nothing.")
def main(data, rows):
    for measure, given in ((quality, data), (speed, rows)):
        if given:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder).chmod(0o755)
                measure(given, Path(folder))


if __name__ == "__main__":
    main()
