"""The demo's business question, answered by one plan."""

import importlib.util
import json
import tempfile
import time
from pathlib import Path

import click

from callwarden.cli.common import print_rows
from callwarden.client import Client
from callwarden.demo.shop import Receiver

_PDF_NEEDS = ("vl_convert", "fpdf", "pypdf", "uharfbuzz")
_PATIENCE_SECONDS = 300


def ask(client: Client, receiver: Receiver, keep: Path | None) -> str:
    """Gives a line that says where the report is, or how to get one."""
    can_draw = all(map(importlib.util.find_spec, _PDF_NEEDS))
    arguments = {"period": "last month", **({} if can_draw else {"report": False})}
    click.echo(f"acme> explain_sales {json.dumps(arguments)}")
    began = time.perf_counter()
    result = client.call("explain_sales", arguments)
    if result.status == "running":
        result = client.wait(result.call_id, timeout=_PATIENCE_SECONDS)
    if result.status != "ok":
        raise click.ClickException(
            f"The plan ended as {result.status}: {result.error}. Run: callwarden doctor"
        )
    steps = (
        "compare, find the cause, chart, export a PDF, notify"
        if can_draw
        else "compare, find the cause, notify"
    )
    click.echo(f"{click.style('ok', fg='green')} in {time.perf_counter() - began:.1f} s: {steps}")
    table = result.output["regions"]
    names = [column["name"] for column in table["columns"]]
    rows = ([*row[:-1], f"{row[-1]:+.1f}%"] for row in table["rows"])
    print_rows((dict(zip(names, row, strict=True)) for row in rows), names)
    click.secho(result.output["answer"], bold=True)
    for notice in receiver.received:
        click.echo(f"The team's webhook received: {notice['data']['subject']}")
    if not can_draw:
        return "The chart and the PDF were left out. For them, run: pip install 'callwarden[pdf]'"
    [file] = result.output["files"]
    path = (keep or Path(tempfile.mkdtemp(prefix="callwarden-report-"))).absolute() / "why-sales-fell.pdf"
    with open(path, "wb") as saved:
        saved.writelines(client.download(file["id"]))
    return f"Open the report: {path}"
