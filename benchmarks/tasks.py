"""What tasks cost: a task's own time, and what the engine adds to memory and to calls on the line.

Alone: python -m benchmarks.tasks
"""

import contextlib
import json
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks import governed, workloads

_ROUNDS, _CALLS, _TASKS, _HELD, _IDLE_SECONDS = 8, 150, 150, 200, 5
_PAY = '''
from callwarden_sandbox import tool

@tool(risk="high")
def pay(number: int) -> int:
    """Waits for approval."""
    return number
'''


def write_workspace(folder):
    (folder / "tools").mkdir(parents=True)
    for name, text in {
        "callwarden.yaml": "",
        "tools/add.py": workloads.TRIVIAL_TOOL,
        "tools/pay.py": _PAY,
    }.items():
        (folder / name).write_text(text)
    return folder


def timed(work):
    began = time.perf_counter()
    value = work()
    return (time.perf_counter() - began) * 1000, value


def summary(times):
    return {
        "p50": round(statistics.median(times), 2),
        "p99": round(statistics.quantiles(times, n=100)[98], 2),
    }


def idle(service):
    process = psutil.Process(service.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(_IDLE_SECONDS)
    return {
        "rss_mb": round(process.memory_info().rss / 2**20),
        "threads": process.num_threads(),
        "cpu_percent": round(100 * (sum(process.cpu_times()[:2]) - before) / _IDLE_SECONDS, 1),
    }


def submit(client):
    return client.submit("add", {"a": 1, "b": 2})


def finish(client, task):
    assert client.wait_task(task).status == "ok"


@contextlib.contextmanager
def steadily(work):
    """Ten times a second."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.1):
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    yield
    stop.set()
    thread.join()


def calls_on_the_line(cases):
    """The cases take turns, so that noise falls on all alike."""
    times = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, (client, meanwhile) in cases.items():
            with meanwhile():
                for _ in range(_CALLS):
                    times[name].append(timed(lambda: governed.output(client, "add", {"a": 1, "b": 2}))[0])  # noqa: B023
                    time.sleep(0.005)
    return {name: summary(each) for name, each in times.items()}


def measure(folder):
    with (
        governed.serving(write_workspace(folder / "off")) as (off, plain),
        governed.serving(write_workspace(folder / "on")) as (on, client),
    ):
        for each in (plain, client):
            governed.output(each, "add", {"a": 1, "b": 2})
        submitting, task = timed(lambda: submit(client))
        figures = {"first task, ms": {"submit": submitting, "end": timed(lambda: finish(client, task))[0]}}
        figures |= {"idle, engine off": idle(off), "idle, engine on": idle(on)}
        figures["a call on the line, ms"] = calls_on_the_line(
            {
                "engine off": (plain, contextlib.nullcontext),
                "engine on": (client, contextlib.nullcontext),
                "beside 10 tasks a second": (client, lambda: steadily(lambda: submit(client))),
            }
        )
        submits, wholes = [], []
        for _ in range(_TASKS):
            submitting, task = timed(lambda: submit(client))
            submits.append(submitting)
            wholes.append(submitting + timed(lambda: finish(client, task))[0])  # noqa: B023
        figures |= {"submit, ms": summary(submits), "submit and result, ms": summary(wholes)}
        burst, _ = timed(lambda: [finish(client, task) for task in [submit(client) for _ in range(_TASKS)]])
        figures["tasks a second"] = round(_TASKS / burst * 1000)
        for number in range(_HELD):
            client.submit("pay", {"number": number})
        while any(
            task.status != "pending_approval" for task in client.list_tasks(only_open=True, limit=_HELD)
        ):
            time.sleep(0.2)
        return figures | {f"idle, {_HELD} held tasks": idle(on)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".tools") as name:
        print(json.dumps(measure(Path(name).resolve()), indent=1))
