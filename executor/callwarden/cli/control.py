"""An operator's commands on the state. A running service obeys them at once."""

import getpass
import json

import click

from callwarden.cli.common import journal_of, json_option, print_rows, workspace_option
from callwarden.workspace.layout import Workspace

_KINDS = click.Choice(["tool", "key", "subject", "tenant"])
_tenant_option = click.option("--tenant", default="", help="For a tool or a subject: only in this tenant.")


def _turn(workspace: Workspace, kind: str, name: str, tenant: str, *, off: bool) -> None:
    from callwarden.budgets import switches
    from callwarden.identity import keys

    with journal_of(workspace) as journal:
        if kind == "key" and (name := keys.id_of(name)) not in (
            key["id"] for key in keys.list_all(journal.connection)
        ):
            raise click.ClickException(f"There is no key {name!r}. See: callwarden keys list")
        changed = switches.turn(journal, kind, name, tenant, off=off)
    if not (changed or off):
        raise click.ClickException("That is not disabled. See: callwarden disabled")
    click.echo(f"The {kind} {name!r} is {'disabled' if off else 'enabled'}{tenant and f' in {tenant!r}'}.")


@click.command()
@workspace_option
@click.argument("kind", type=_KINDS)
@click.argument("name")
@_tenant_option
def disable(workspace: Workspace, kind: str, name: str, tenant: str) -> None:
    """Refuse every new call of a tool, key, subject or tenant, approved calls included."""
    _turn(workspace, kind, name, tenant, off=True)


@click.command()
@workspace_option
@click.argument("kind", type=_KINDS)
@click.argument("name")
@_tenant_option
def enable(workspace: Workspace, kind: str, name: str, tenant: str) -> None:
    """Undo `disable`."""
    _turn(workspace, kind, name, tenant, off=False)


@click.command()
@workspace_option
@json_option
def disabled(workspace: Workspace, as_json: bool) -> None:
    """List what is disabled."""
    from callwarden.budgets import switches
    from callwarden.store.database import reading

    with reading(workspace.state) as connection:
        print_rows(map(dict, switches.all_off(connection)), ("kind", "name", "tenant", "since"), as_json)


@click.group("calls")
def stored_calls() -> None:
    """Find and settle calls whose outcome is unknown."""


@stored_calls.command()
@workspace_option
@json_option
def unknown(workspace: Workspace, as_json: bool) -> None:
    """List the calls that were stopped after their tool had started. `audit show` has their arguments."""
    from callwarden.store import calls
    from callwarden.store.database import reading

    shown = ("id", "tenant", "tool", "created_at")
    with reading(workspace.state) as connection:
        rows = [
            json.loads(row["caller"]) | {name: row[name] for name in shown}
            for row in calls.with_status(connection, "unknown")
        ]
    print_rows(rows, (*shown, "subject", "end_user"), as_json)


@stored_calls.command()
@workspace_option
@click.argument("call_id")
@click.argument("finding", type=click.Choice(["happened", "did-not-happen"]))
@click.option("--note", default="", help="How you know, for the audit.")
def settle(workspace: Workspace, call_id: str, finding: str, note: str) -> None:
    """Say what became of a call. If it happened, a repeat is `ok`; if not, a repeat runs."""
    from callwarden.pipeline.settlement import settle

    hours = workspace.settings().result_hours
    with journal_of(workspace) as journal:
        settle(journal, call_id, hours, happened=finding == "happened", note=note, by=getpass.getuser())


COMMANDS = (disable, enable, disabled, stored_calls)
