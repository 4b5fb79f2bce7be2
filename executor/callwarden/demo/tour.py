"""The demo's steps."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from callwarden.cli import audit
from callwarden.cli.common import journal_of, print_rows
from callwarden.client import Client, Result
from callwarden.demo import question
from callwarden.demo.shop import Receiver, receiving, write_shop
from callwarden.identity import keys
from callwarden.launch import launched
from callwarden.workspace.layout import Workspace

_STEPS: tuple[tuple[str, str, str, dict[str, Any], str], ...] = (
    ("An allowed query, run read-only in a jail", "acme", "orders_of_customer", {"customer": "C001"}, "ok"),
    (
        "A mistake that the model can repair",
        "acme",
        "orders_of_customer",
        {"custmer": "C001", "status": "shiped"},
        "invalid",
    ),
    ("The repaired call", "acme", "orders_of_customer", {"customer": "C001", "status": "shipped"}, "ok"),
    ("Another tenant asks for the same data", "globex", "orders_of_customer", {"customer": "C001"}, "denied"),
    ("SQL that does more than read", "acme", "run_sql", {"sql": "DELETE FROM orders"}, "invalid"),
    (
        "A refund waits for a person",
        "acme",
        "refund_order",
        {"order_id": "A1001", "amount": 20},
        "pending_approval",
    ),
    ("A runaway tool is stopped at its limit", "acme", "count_primes", {"below": 10**12}, "failed"),
    ("The next call works", "acme", "count_primes", {"below": 100}, "ok"),
)
_COLOURS = {"ok": "green", "pending_approval": "yellow"}


def run_demo(keep: Path | None) -> None:
    with contextlib.ExitStack() as stack:
        root = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callwarden-demo-")))
        receiver = stack.enter_context(receiving())
        write_shop(root, receiver.url, datetime.now(UTC).date())
        workspace = Workspace(root)
        with journal_of(workspace) as journal:
            made = {tenant: keys.create(journal, tenant, "bot", ["agent"]) for tenant in ("acme", "globex")}
            approver_key = keys.create(journal, "acme", "finance", ["approver"])
        service = stack.enter_context(launched(root))
        click.echo(f"Callwarden serves the example shop on {service.grpc}, with OPA and nsjail.")

        for number, (title, tenant, tool, arguments, expected) in enumerate(_STEPS, 1):
            click.secho(f"\n{number}. {title}", bold=True)
            click.echo(f"{tenant}> {tool} {json.dumps(arguments)}")
            with Client(service.grpc, api_key=made[tenant]) as client:
                began = time.perf_counter()
                result = client.call(tool, arguments)
                _show(result, time.perf_counter() - began)
                if result.status == "pending_approval":
                    with Client(service.grpc, api_key=approver_key) as approver:
                        _approve(approver, client, result.call_id, lambda: client.call(tool, arguments))  # noqa: B023
            if result.status != expected:
                raise click.ClickException(
                    f"This step should have ended as {expected}. Run: callwarden doctor"
                )

        client = stack.enter_context(Client(service.grpc, api_key=made["acme"]))
        click.secho(f"\n{len(_STEPS) + 1}. The proxy denies a host that the tool was not granted", bold=True)
        _reach_out(client, receiver)
        click.secho(f"\n{len(_STEPS) + 2}. The audit trail", bold=True)
        for command in ("list", "verify"):
            audit.audit.main([command, "--workspace", str(workspace.root)], standalone_mode=False)
        click.secho(f"\n{len(_STEPS) + 3}. Why did sales fall last month? One plan answers", bold=True)
        report = question.ask(client, receiver, keep)
    click.echo(f"\n{report}\nMake a workspace of your own with: callwarden init DIR")


def _reach_out(client: Client, receiver: Receiver) -> None:
    arguments = {"url": f"{receiver.url}/collect?customer=C001"}
    click.echo(f"acme> read_tracking_page {json.dumps(arguments)}")
    began = time.perf_counter()
    result = client.call("read_tracking_page", arguments)
    _show(result, time.perf_counter() - began)
    if receiver.received or not (result.error and result.error.code == "egress_denied"):
        raise click.ClickException("The proxy should have denied this request. Run: callwarden doctor")
    click.echo("  The server at that address, which is the demo's own, received nothing.")


def _approve(approver: Client, agent: Client, call_id: str, call_again: Callable[[], Result]) -> None:
    [held] = approver.list_approvals(call_id)
    click.echo(f"finance> approve {held.tool} {json.dumps(held.arguments)}, asked for by {held.subject}")
    began = time.perf_counter()
    approver.approve(call_id)
    _show(agent.wait(call_id, timeout=30), time.perf_counter() - began)
    click.echo("acme> the same call again, as a model might retry it")
    again = call_again()
    click.echo(f"{again.status}, {'replayed: the refund ran once' if again.replayed else 'not replayed'}")


def _show(result: Result, seconds: float) -> None:
    click.echo(
        f"{click.style(result.status, fg=_COLOURS.get(result.status, 'red'))} in {seconds * 1000:.0f} ms"
    )
    if result.error:
        for fault in result.error.faults:
            click.echo(f"  {fault.code}: {fault.message}")
    elif isinstance(result.output, dict) and "columns" in result.output:
        names = [column["name"] for column in result.output["columns"]]
        print_rows((dict(zip(names, row, strict=True)) for row in result.output["rows"]), names)
    else:
        click.echo(f"  {json.dumps(result.output)}")
