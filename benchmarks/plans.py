"""What a plan adds to the same calls made directly, for chains and fans of 1, 10 and 100 steps.

Alone: python -m benchmarks.plans
"""

import functools
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks import governed
from benchmarks.tasks import timed, write_workspace

_ROUNDS = {1: 60, 10: 15, 100: 5}


def directly(client, count):
    total = 0
    for _ in range(count):
        total = governed.output(client, "add", {"a": total, "b": 1})
    assert total == count


def chain(client, count):
    steps = [
        {"id": f"s{n}", "tool": "add", "arguments": {"a": f"${{s{n - 1}}}" if n else 0, "b": 1}}
        for n in range(count)
    ]
    assert governed.output(client, "run_plan", {"steps": steps})["result"] == {f"s{count - 1}": count}


def fan(client, count):
    steps = [{"id": f"s{n}", "tool": "add", "arguments": {"a": n, "b": 1}} for n in range(count)]
    assert governed.output(client, "run_plan", {"steps": steps})["result"] == {
        f"s{n}": n + 1 for n in range(count)
    }


def loop(client, count):
    step = {"id": "s", "tool": "add", "for_each": list(range(count)), "arguments": {"a": "${item}", "b": 1}}
    assert governed.output(client, "run_plan", {"steps": [step]})["result"] == {
        "s": list(range(1, count + 1))
    }


def measure(folder):
    """The ways take turns, so that noise falls on all alike. CPU time is that of the service's own process."""
    with governed.serving(write_workspace(folder)) as (service, client):
        process, figures = psutil.Process(service.process.pid), {}
        directly(client, 1)
        figures["first plan, ms"] = round(timed(lambda: chain(client, 2))[0])
        for count, rounds in _ROUNDS.items():
            times, cpu = defaultdict(list), defaultdict(float)
            for _ in range(rounds):
                for way in (directly, chain, fan, loop):
                    before = sum(process.cpu_times()[:2])
                    times[way.__name__].append(timed(functools.partial(way, client, count))[0])
                    cpu[way.__name__] += sum(process.cpu_times()[:2]) - before
            figures[f"{count} steps"] = {
                name: {
                    "p50 ms": round(statistics.median(each), 1),
                    "cpu ms": round(cpu[name] / rounds * 1000, 1),
                }
                for name, each in times.items()
            }
        return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".tools") as name:
        print(json.dumps(measure(Path(name).resolve()), indent=1))
