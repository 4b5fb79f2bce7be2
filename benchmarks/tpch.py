"""TPC-H at scale 1 through the service, beside DuckDB called directly under the same memory limit."""

import json
import statistics
import subprocess
import time

import duckdb

from benchmarks import governed
from callwarden_sandbox.limits import Limits

_ROUNDS = 7


def measure(folder, generator, queries_file):
    """Gives each query's median in ms, direct and governed."""
    subprocess.run(
        [generator, "parquet", "-s", "1", "--output-dir", folder / "tables"], check=True, capture_output=True
    )
    database = folder / "tpch.duckdb"
    with duckdb.connect(database) as connection:
        for path in (folder / "tables").glob("*.parquet"):
            connection.execute(f"CREATE TABLE {path.stem} AS FROM read_parquet(?)", [str(path)])
    queries = [
        query
        for query in map(json.loads, queries_file.read_text().splitlines())
        if query["id"].startswith("tpch")
    ]

    # DuckDB gets half of a call's memory. A round takes the two in turn, so that both meet the same noise.
    settings = {"memory_limit": f"{Limits().memory_mb // 2}MiB", "temp_directory": str(folder / "spill")}
    figures = {}
    with (
        duckdb.connect(database, read_only=True, config=settings) as connection,
        governed.serving(governed.write_workspace(folder / "workspace", database)) as (_, client),
    ):
        for query in queries:
            times = []
            for _ in range(_ROUNDS):
                began = time.perf_counter()
                expected = connection.execute(query["sql"]).fetchall()
                between = time.perf_counter()
                rows = governed.output(client, "run_sql", {"sql": query["sql"]})["rows"]
                times.append((between - began, time.perf_counter() - between))
                assert [str(row[0]) for row in rows] == [str(row[0]) for row in expected[:10_000]], query[
                    "id"
                ]
            figures[query["id"]] = [statistics.median(each) * 1000 for each in zip(*times, strict=True)]
    return figures
