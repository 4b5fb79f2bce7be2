"""The commands that set up, check and run a service."""

import sys
from pathlib import Path

import click

from callwarden.addresses import DEFAULT_GRPC, DEFAULT_HTTP
from callwarden.cli.common import workspace_option
from callwarden.cli.policy import policy
from callwarden.cli.starting import prepare, run
from callwarden.workspace.layout import SETTINGS_FILE, Workspace


@click.command()
@click.option("--keep", type=click.Path(path_type=Path), help="Make the workspace here, and leave it.")
def demo(keep: Path | None) -> None:
    """Start a service on example data, and show governed calls from end to end."""
    prepare()
    from callwarden.demo import run_demo

    run_demo(keep)


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
def init(directory: Path) -> None:
    """Write a working example workspace."""
    import shlex

    from callwarden.workspace.example import write_example

    write_example(directory)
    name = shlex.quote(str(directory))
    click.echo(
        f"Made {directory}. Next:\n"
        f"  export CALLWARDEN_API_KEY=$(callwarden keys create -w {name} --tenant acme --subject bot --role agent)\n"
        f"  callwarden serve -w {name} &\n"
        """  callwarden call orders_of_customer '{"customer": "C001"}'"""
    )


@click.command()
@workspace_option
@click.option("--grpc", "grpc_address", default=DEFAULT_GRPC, help="Port 0 takes a free one.")
@click.option(
    "--http", "http_address", default=DEFAULT_HTTP, help="For MCP, the console, health and metrics."
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", envvar="CALLWARDEN_LOG_FORMAT"
)
@click.option("--log-calls", is_flag=True, envvar="CALLWARDEN_LOG_CALLS", help="Log a line for each call.")
def serve(
    workspace: Workspace, grpc_address: str, http_address: str, log_format: str, log_calls: bool
) -> None:
    """Serve a workspace until SIGTERM or Ctrl-C."""
    prepare()
    from callwarden.service import Addresses, serve
    from callwarden.telemetry import logs

    logs.configure(log_format, calls=log_calls)
    run(serve(workspace, Addresses(grpc_address, http_address)))


@click.command()
@click.option(
    "--workspace", "-w", type=click.Path(path_type=Path), help="Also check its tools, sources and rules."
)
def doctor(workspace: Path | None) -> None:
    """Check that this machine can jail a call and run OPA, and name the cure if not."""
    prepare()
    from callwarden.doctor import examine

    given = workspace or (Path() if Path(SETTINGS_FILE).exists() else None)
    sys.exit(not run(examine(Workspace(given) if given else None, click.echo)))


COMMANDS = (demo, init, serve, doctor, policy)
