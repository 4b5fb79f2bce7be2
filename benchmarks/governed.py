"""Callwarden with everything on: an API key, OPA with a workspace rule, the durable audit and the jail."""

import contextlib
import re
import time
import urllib.request

import psutil

from benchmarks import workloads
from callwarden import Client
from callwarden.audit.journal import Journal
from callwarden.identity import keys
from callwarden.launch import launched
from callwarden.store.store import Store
from callwarden.workspace.example import write_example

_TOOLS = f"""
tools:
  - name: order
    risk: read
    parameters: {{type: object, properties: {{id: {{type: integer}}}}, required: [id]}}
    sql: {{source: shop, query: "{workloads.POINT.format(":id")}"}}
  - {{name: run_sql, risk: read, sql: {{source: shop, free_form: true}}}}
"""
_RULE = """package callwarden.rules

deny contains "Ids are not negative." if input.arguments.id < 0
"""


def write_workspace(folder, database):
    for name, text in {
        "callwarden.yaml": f"sources:\n  shop: {{path: {database}, tenants: [acme]}}",
        "tools/add.py": workloads.TRIVIAL_TOOL,
        "tools/shop.yaml": _TOOLS,
        "rego/rules.rego": _RULE,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def new_key(workspace):
    with contextlib.closing(Store(workspace / ".callwarden", "cli")) as store:
        return keys.create(Journal(store), "acme", "bench", ["agent"])


@contextlib.contextmanager
def serving(workspace):
    key = new_key(workspace)
    with launched(workspace) as service, Client(service.grpc, api_key=key) as client:
        yield service, client


def output(client, tool, arguments):
    result = client.call(tool, arguments)
    assert result.status == "ok", result
    return result.output


def calls(client):
    def trivial(number):
        assert output(client, "add", {"a": number, "b": 1}) == number + 1

    def declared(number):
        workloads.check("point query", number, output(client, "order", {"id": workloads.key(number)})["rows"])

    def free_form(name):
        return lambda n: workloads.check(
            name, n, output(client, "run_sql", {"sql": workloads.query(name, n)})["rows"]
        )

    return trivial, declared, free_form


def stage_totals(service):
    with urllib.request.urlopen(f"http://{service.http}/metrics") as reply:
        found = re.findall(
            r'callwarden_stage_seconds_(sum|count)\{stage="(\w+)"\} (\S+)', reply.read().decode()
        )
    return {(kind, stage): float(value) for kind, stage, value in found}


def stages(service, call):
    """The mean time of each stage in ms, over 500 calls back to back, from the service's own metrics."""
    before = stage_totals(service)
    for number in range(9000, 9500):
        call(number)
    spent = {key: value - before.get(key, 0) for key, value in stage_totals(service).items()}
    return {
        stage: spent["sum", stage] / spent["count", stage] * 1000 for kind, stage in spent if kind == "sum"
    }


def idle_megabytes(folder):
    """PSS of all the service's processes on the example workspace: at start, and after using each tool."""
    write_example(folder)
    with serving(folder) as (service, client):

        def size():
            time.sleep(3)
            root = psutil.Process(service.process.pid)
            return (
                sum(process.memory_full_info().pss for process in [root, *root.children(recursive=True)])
                / 2**20
            )

        fresh = size()
        output(client, "orders_of_customer", {"customer": "C001"})
        output(client, "count_primes", {"below": 10})
        output(client, "word_count", {"text": "a b"})
        client.call("refund_order", {"order_id": "A1001", "amount": 1})
        return fresh, size()
