"""Times Callwarden beside its baselines, in one run, and prints Markdown. Start it with benchmarks/run."""

import asyncio
import json
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import click
import duckdb

from benchmarks import governed, jail_per_call, mcp_front, timing, tpch, workloads

_PEERS = Path(".tools/peers/bin")
_OURS, _DECLARED, _JAIL = "Callwarden", "Callwarden, declared query", "nsjail per call"
_DEFAULT, _KEPT = "motherduck, default", "motherduck, connection kept"
# The workload, our system, the other one, and how many times faster ours should be.
_TARGETS = (
    ("trivial tool", _OURS, _JAIL, 10),
    ("point query", _DECLARED, _JAIL, 75),
    ("point query", _DECLARED, _DEFAULT, 5),
    ("point query", _OURS, _DEFAULT, 5),
    ("point query", _DECLARED, _KEPT, 1),
    ("point query", _OURS, _KEPT, 1),
    ("group by", _OURS, _KEPT, 1 / 1.2),
    ("10,000 rows", _OURS, _KEPT, 5),
    ("trivial tool", mcp_front.OURS, mcp_front.PEER, 1 / 2),
    ("trivial tool", mcp_front.OURS_OLDER, mcp_front.PEER_OLDER, 1 / 2),
    ("trivial tool", mcp_front.GRPC, mcp_front.PEER, 1),
)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n" + "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)


def measure_all(folder):
    database = folder / "shop.duckdb"
    with duckdb.connect(database, config={"storage_compatibility_version": "v1.2.0"}) as connection:
        connection.execute(workloads.TABLE)  # The peer has an older DuckDB.
    figures, stages = {}, {}

    def time(workload, system, call, modes=timing.MODES):
        figures[workload, system] = asyncio.run(timing.measure(call, modes))

    with governed.serving(governed.write_workspace(folder / "workspace", database)) as (service, client):
        trivial, declared, free_form = governed.calls(client)
        for workload, system, call in (
            ("trivial tool", _OURS, trivial),
            ("point query", _DECLARED, declared),
            ("point query", _OURS, free_form("point query")),
        ):
            time(workload, system, call)
            stages[workload, system] = governed.stages(service, call)
        for workload in ("group by", "10,000 rows"):
            time(workload, _OURS, free_form(workload), timing.MODES[:1])
    for workload, call in zip(
        ("trivial tool", "point query"), jail_per_call.calls(folder, database), strict=True
    ):
        time(workload, _JAIL, call)
    printed = subprocess.run(
        [_PEERS / "python", "-m", "benchmarks.motherduck", database], stdout=subprocess.PIPE, check=True
    )
    for system, measured in json.loads(printed.stdout).items():
        figures |= {(workload, system): each for workload, each in measured.items()}
    return figures, stages


def report(figures, stages):
    def spread(measured, mode):
        return "{p50:.2f} / {p99:.2f}".format(**measured[mode]) if mode in measured else ""

    def ratio(workload, ours, other, mode):
        mine, theirs = figures[workload, ours], figures[workload, other]
        if mode not in mine or mode not in theirs:
            return ""
        return f"{mine[mode] / theirs[mode] if mode == 'throughput' else theirs[mode]['p50'] / mine[mode]['p50']:.2f}x"

    table(
        ["Workload", "System", "Back to back, p50 / p99 ms", "Paced, p50 / p99 ms", "Calls/s, 8 clients"],
        [
            [
                *key,
                spread(each, "back to back"),
                spread(each, "paced"),
                round(each.get("throughput", 0)) or "",
            ]
            for key, each in sorted(figures.items(), key=lambda pair: pair[0][0], reverse=True)
        ],
    )
    table(
        ["Workload", "Ours", "Against", "Target", "Back to back", "Paced", "Throughput"],
        [
            [*who, f"{target:.2g}x", *(ratio(*who, mode) for mode in timing.MODES)]
            for *who, target in _TARGETS
        ],
    )
    names = list(next(iter(stages.values())))
    table(
        ["Mean ms", *names],
        [[", ".join(key), *(f"{each[name]:.2f}" for name in names)] for key, each in stages.items()],
    )


@click.command()
@click.option(
    "--tpch-queries",
    type=click.Path(exists=True, path_type=Path),
    help="JSON lines with id (tpch...) and sql.",
)
def main(tpch_queries):
    print(
        f"{os.cpu_count()} cores, Linux {platform.release()}, "
        f"Python {platform.python_version()}, DuckDB {duckdb.__version__}"
    )
    # On the checkout's disk: a temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir=".tools") as name:
        folder = Path(name).resolve()
        figures, stages = measure_all(folder)
        fronts, batch = mcp_front.measure(folder / "mcp", _PEERS / "python")
        report(figures | {("trivial tool", system): each for system, each in fronts.items()}, stages)
        print(
            f"\nA turn of {batch['calls']} sleeping calls: {batch['together']:.0f} ms. "
            f"Its slowest call alone: {batch['slowest alone']:.0f} ms."
        )
        print(
            "\nIdle, PSS: {:.0f} MB at start, {:.0f} MB after use.".format(
                *governed.idle_megabytes(folder / "example")
            )
        )
        if tpch_queries:
            figures = tpch.measure(folder, _PEERS / "tpchgen-cli", tpch_queries)
            figures["all"] = [sum(each) for each in zip(*figures.values(), strict=True)]
            rows = [
                [name, f"{direct:.1f}", f"{ours:.1f}", f"{ours / direct:.2f}x"]
                for name, (direct, ours) in figures.items()
            ]
            table(["Query", "DuckDB ms", "Callwarden ms", "Ratio"], rows)


main()
