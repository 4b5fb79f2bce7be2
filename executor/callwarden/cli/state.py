"""callwarden state"""

import click

from callwarden.cli.common import json_option, print_rows, workspace_option
from callwarden.workspace.layout import Workspace


@click.group()
def state() -> None:
    """Move the state to PostgreSQL, and see a cluster's nodes."""


@state.command()
@workspace_option
def move(workspace: Workspace) -> None:
    """Carry the SQLite state into the empty database that `state.postgres` names. Stop the service first."""
    import sqlite3

    from callwarden.store.connection import detail_of
    from callwarden.store.location import configured
    from callwarden.store.move import MOVED_FILE, move

    if (cluster := configured(workspace.state)) is None:
        raise click.ClickException(
            "First add to callwarden.yaml: state: {postgres: {env: CALLWARDEN_DATABASE}}"
        )
    try:
        report = move(workspace.state, cluster, lambda name, rows: click.echo(f"{name}: {rows} rows"))
    except sqlite3.Error as error:
        raise click.ClickException(f"The move did not finish; run it again. {detail_of(error)}") from error
    click.echo(
        f"Moved. {report.records} audit records in {len(report.checkpoint.heads)} chains verify in PostgreSQL.\n"
        f"The old database is now {workspace.state / MOVED_FILE}. No erasure reaches it, so delete it soon."
    )


@state.command()
@workspace_option
@json_option
def nodes(workspace: Workspace, as_json: bool) -> None:
    """List the nodes that are serving, and those that fell silent."""
    from callwarden.store.database import reading
    from callwarden.store.heartbeat import NODES

    with reading(workspace.state) as connection:
        if not connection.is_shared:
            raise click.ClickException("This workspace keeps its state in SQLite, so it has no cluster.")
        print_rows(
            map(dict, connection.execute(NODES)), ("name", "status", "epoch", "running_calls"), as_json
        )
