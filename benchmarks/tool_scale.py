"""How a real service fares with thousands of tools in YAML, made by repeating the tools of the search sets.

python -m benchmarks.tool_scale --data FOLDER [--files 50] [--kind command] [--model ...]
"""

import contextlib
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import click
import psutil
import yaml

from benchmarks.tool_search import rows
from tests.support.service import eventually, serving

RULES = """
package callwarden.rules

hide contains "It is retired." if startswith(input.tool.name, "old_")
"""


def workspace(data, count, files, kind, model):
    known = [row for path in sorted(data.glob("*/tools.jsonl")) for row in rows(path)]
    tools = [
        json.loads(json.dumps(row))
        | {"name": f"{row['name'].replace('&', '_')}_{number}", "risk": "read"}
        | ({"command": ["echo", str(number)]} if kind == "command" else {})
        | ({"sql": {"source": "s", "query": f"SELECT a, {number} AS n FROM t"}} if kind == "sql" else {})
        for number, row in zip(range(count), itertools.cycle(known))
    ]
    settings = {
        "sources": {"s": {"path": "t.csv", "shared": True}},
        "search": {"model": model} if model else {},
    }
    return {"callwarden.yaml": json.dumps(settings), "t.csv": "a\n1\n", "rego/own.rego": RULES} | {
        f"tools/t{at}.yaml": yaml.dump({"tools": tools[at::files]}, Dumper=yaml.CSafeDumper, sort_keys=False)
        for at in range(files)
    }


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tools", "count", default=5000)
@click.option("--files", default=1)
@click.option("--kind", type=click.Choice(["sql", "command"]), default="sql")
@click.option("--model", help="An embedding model on the hub.")
def main(data, count, files, kind, model):
    texts = workspace(data, count, files, kind, model)
    queries = [row["query"] for path in sorted(data.glob("*/queries.jsonl")) for row in rows(path)[:10]]

    def report(what, *seconds):
        print(f"| {what} | {statistics.median(seconds) * 1000:,.0f} ms |", flush=True)

    def search(client, query=queries[0]):
        return timed(lambda: client.search_tools(query))

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        began = time.perf_counter()
        service = stack.enter_context(serving(Path(folder), texts))
        print("| Step | Median |\n|---|---|")
        report("Start", time.perf_counter() - began)
        client, other, third = (service.client("acme", subject) for subject in "abc")
        report("First search after the start", search(client))
        if model:
            eventually(lambda: "covers all" in service.log, 1200)
            report("Start, until every vector is made", time.perf_counter() - began)
        report("Later searches", *(search(client, query) for query in queries))
        report("Another caller's first search", search(other))
        report("A third caller's first list", timed(third.list_tools))
        report("Later lists", *(timed(third.list_tools) for _ in range(5)))
        assert len(third.list_tools()) == count
        report("A call of an unknown tool", timed(lambda: client.call("get_the_weather_forecast", {})))
        edited = texts["tools/t0.yaml"].replace("risk: read", "risk: low", 1)
        report("One edit, until it is served", timed(lambda: service.edit({"tools/t0.yaml": edited})))
        report("First search after the edit", search(client))
        print(f"| Resident memory | {psutil.Process(service.process.pid).memory_info().rss >> 20} MB |")


if __name__ == "__main__":
    main()
