"""callwarden audit"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.common import json_option, print_json, print_rows, visible, workspace_option
from callwarden.workspace.layout import Workspace

if TYPE_CHECKING:
    from callwarden.audit.verify import Report


@click.group()
def audit() -> None:
    """Read and verify the audit."""


def _search(workspace: Workspace, filters: dict[str, str | None], limit: int | None) -> list[dict[str, Any]]:
    from callwarden.audit.search import search
    from callwarden.store.database import reading

    try:
        with reading(workspace.state) as connection:
            return search(connection, filters, limit)
    except (ValueError, LookupError, TypeError):
        raise click.ClickException("A record cannot be read. Run: callwarden audit verify") from None


@audit.command("list")
@workspace_option
@click.option("--tenant")
@click.option("--subject")
@click.option("--end-user")
@click.option("--tool")
@click.option("--status", help="Such as allowed, ok, denied or failed.")
@click.option("--kind", help="Such as decision or outcome.")
@click.option("--run", "run_id")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, help="How many of the newest records.")
@json_option
def list_records(workspace: Workspace, limit: int, as_json: bool, **filters: str | None) -> None:
    """List the newest records, oldest first."""
    records = _search(workspace, filters, limit)
    if not as_json:
        records = [
            record["details"].get("caller", {}) | record | {"time": record["time"][:19] + "Z"}
            for record in records
        ]
    print_rows(records, ("time", "tenant", "subject", "call_id", "kind", "tool", "status", "code"), as_json)


@audit.command()
@workspace_option
@click.argument("call_id")
def show(workspace: Workspace, call_id: str) -> None:
    """Print every record of one call."""
    if not (records := _search(workspace, {"call_id": call_id}, None)):
        raise click.ClickException(f"The audit has no call {call_id!r}.")
    print_json(records)


def _verified(workspace: Workspace, checkpoint: Path | None) -> "Report":
    from callwarden.audit.checkpoints import Checkpoint
    from callwarden.audit.verify import verify
    from callwarden.store.database import reading

    try:
        earlier = Checkpoint.model_validate_json(checkpoint.read_bytes()) if checkpoint else None
    except ValueError:
        raise click.ClickException(
            f"{checkpoint} is not the output of `callwarden audit checkpoint`."
        ) from None
    with reading(workspace.state) as connection:
        report = verify(connection, [earlier] if earlier else [])
    if report.faults:
        raise click.ClickException("\n  ".join(["The audit is broken:", *map(visible, report.faults)]))
    return report


@audit.command()
@workspace_option
@click.option(
    "--checkpoint", type=click.Path(path_type=Path), help="An earlier output of `audit checkpoint`."
)
def verify(workspace: Workspace, checkpoint: Path | None) -> None:
    """Check every hash chain. Exits with 1, and names the record, if one is broken."""
    report = _verified(workspace, checkpoint)
    click.echo(f"OK: {report.records} records in {len(report.checkpoint.heads)} chains are whole.")
    if checkpoint is None:
        click.echo(
            "Not checked: whether a chain was cut off or rewritten to its end. That needs --checkpoint."
        )


@audit.command()
@workspace_option
def checkpoint(workspace: Workspace) -> None:
    """Verify, then print each chain's head. Keep it where the service cannot write."""
    print_json(_verified(workspace, None).checkpoint.model_dump())
