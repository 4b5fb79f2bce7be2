"""callwarden audit"""

from typing import Any

import click

from callwarden.cli import audit_erase, audit_proof
from callwarden.cli.audit_options import Source, with_filters, with_source
from callwarden.cli.audit_story import story_lines
from callwarden.cli.common import database_faults, json_option, print_json, print_rows, visible

_COLUMNS = {
    "time": 20,
    "tenant": 10,
    "subject": 12,
    "call_id": 32,
    "kind": 16,
    "tool": 20,
    "status": 16,
    "code": 0,
}
"""With their widths when following, where later rows are not known."""


@click.group(commands=[*audit_proof.COMMANDS, audit_erase.erase])
def audit() -> None:
    """Search, export, verify and erase the audit.

    In a workspace, commands read its files and see every tenant. With --address, or outside a workspace, those
    that have that option ask the service as the holder of CALLWARDEN_API_KEY.
    """
    click.get_current_context().with_resource(database_faults())


def _row(record: dict[str, Any]) -> dict[str, Any]:
    details = record["details"]
    subject = details.get("caller", {}).get("subject") or details.get("operator")
    return (
        {"subject": subject, "tool": details.get("requested_tool")}
        | record
        | {"time": record["time"][:19] + "Z"}
    )


def _print_line(cells: dict[str, Any]) -> None:
    texts = (visible(str(cells.get(name) or "-")).ljust(width) for name, width in _COLUMNS.items())
    click.echo("  ".join(texts).rstrip())


@audit.command("list")
@with_source
@with_filters
@click.option("--limit", type=click.IntRange(0, 100_000), default=50, help="How many of the newest records.")
@click.option("--follow", "-f", is_flag=True, help="Go on to print new records as they are written.")
@json_option
def list_records(source: Source, filters: dict[str, Any], limit: int, follow: bool, as_json: bool) -> None:
    """List the newest records that match, oldest first."""
    if not follow:
        records = source.search_audit(limit, **filters)
        print_rows(records if as_json else map(_row, records), list(_COLUMNS), as_json)
    elif as_json:
        print_rows(source.follow_audit(limit, **filters), (), as_json)
    else:
        _print_line({name: name.upper() for name in _COLUMNS})
        for record in source.follow_audit(limit, **filters):
            _print_line(_row(record))


audit.add_command(list_records, "search")


@audit.command()
@with_source
@click.argument("call_id")
def show(source: Source, call_id: str) -> None:
    """Print every record of one call, as JSON."""
    if not (records := call_id and source.search_audit(100_000, call_id=call_id)):
        raise click.ClickException(f"The audit has no call {call_id!r}.")
    print_json(records)


@audit.command()
@with_source
@click.argument("call_id")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
def story(source: Source, call_id: str, as_json: bool) -> None:
    """Tell what happened in one call, from the arguments as sent to the outcome."""
    told = source.call_story(call_id)
    if as_json:
        print_json(told)
    else:
        click.echo("\n".join(map(visible, story_lines(told))))


@audit.command()
@with_source
@click.option("--tenant", default="")
@click.option("--since", default="24h", help="A date or time (UTC by default), or how long ago.")
@click.option("--until", default="")
@click.option("--step", type=click.Choice(["minute", "hour", "day"]), help="By default, one that fits.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with tools and codes too.")
def counts(source: Source, tenant: str, since: str, until: str, step: str | None, as_json: bool) -> None:
    """Count calls, denials and limits hit, and give latency, over time."""
    found = source.count_calls(since, until, step=step or "", tenant=tenant)
    if as_json:
        print_json(found)
        return
    rows = [
        each | {"start": each["start"][:16] + "Z"}
        for each in found["buckets"]
        if each["calls"] or each["held"]
    ]
    columns = ("start", "calls", "denied", "held", "limits_hit", "p50_ms", "p95_ms", "p99_ms")
    print_rows([*rows, found["total"] | {"start": "total"}], columns)
