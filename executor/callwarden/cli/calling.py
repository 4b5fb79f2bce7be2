"""The commands that talk to a running service."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from callwarden.addresses import DEFAULT_GRPC
from callwarden.cli.common import json_option, print_json, print_rows
from callwarden.cli.tools import lint

if TYPE_CHECKING:
    from callwarden.client import Client, Result, ToolInfo

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """The key comes from CALLWARDEN_API_KEY alone, since other users can read a command line."""

    @click.option("--address", envvar="CALLWARDEN_ADDRESS", default=DEFAULT_GRPC, show_envvar=True)
    @click.option("--end-user", help="Who the key acts for.")
    @click.option("--ca", type=_FILE, envvar="CALLWARDEN_CA", help="Use TLS, and trust this authority.")
    @click.option(
        "--certificate", type=_FILE, envvar="CALLWARDEN_CERTIFICATE", help="The client's, for mTLS."
    )
    @click.option("--key", type=_FILE, envvar="CALLWARDEN_CERTIFICATE_KEY", help="That certificate's key.")
    @click.option("--plaintext", is_flag=True, help="No TLS, even if the address is not loopback.")
    @functools.wraps(command)
    def connected(
        address: str,
        end_user: str | None,
        ca: Path | None,
        certificate: Path | None,
        key: Path | None,
        plaintext: bool,
        **rest: Any,
    ) -> None:
        from callwarden.client import CallwardenError, Client, Tls, Unauthenticated, Unavailable

        tls = False if plaintext else Tls(ca, certificate, key) if ca or certificate else None
        try:
            with contextlib.closing(Client(address, tls=tls, end_user=end_user, retries=2)) as client:
                command(client, **rest)
        except CallwardenError as error:
            hints = {
                Unauthenticated: "The key is read from CALLWARDEN_API_KEY.",
                Unavailable: f"Is the service ready on {address}?",
            }
            raise click.ClickException(f"{error}\n{hints.get(type(error), '')}".strip()) from error

    return connected


@click.command()
@click.argument("tool")
@click.argument("arguments", default="{}")
@click.option("--check", is_flag=True, help="Only say what would be decided.")
@click.option("--wait", is_flag=True, help="If the call is held, wait for its result.")
@click.option("--idempotency-key")
@click.option("--run", "run_id", default="")
@click.option("--max-output-bytes", type=click.IntRange(1000, 3_000_000))
@click.option("--timeout", type=float, help="Seconds.")
@with_client
def call(
    client: "Client",
    tool: str,
    arguments: str,
    check: bool,
    wait: bool,
    timeout: float | None,
    **options: Any,
) -> None:
    """Call TOOL with JSON ARGUMENTS (- reads standard input). Exits with 1 unless the status is ok."""
    text = sys.stdin.read() if arguments == "-" else arguments
    if check:
        result = client.check(tool, text, run_id=options["run_id"], timeout=timeout)
    else:
        result = client.call(tool, text, timeout=timeout, **options)
    print_result(
        client.wait(result.call_id, timeout)
        if wait and not check and result.status in ("pending_approval", "running")
        else result
    )


@click.command("wait")
@click.argument("call_id")
@click.option("--timeout", type=float, help="Seconds; 0 only looks.")
@with_client
def wait_for(client: "Client", call_id: str, timeout: float | None) -> None:
    """Wait for a held or running call, and print its result."""
    print_result(client.wait(call_id, timeout))


def print_result(result: "Result") -> None:
    fields = dataclasses.asdict(result)
    print_json(
        {
            name: value
            for name, value in fields.items()
            if value or (name == "output" and result.status == "ok")
        }
    )
    sys.exit(result.status != "ok")


@click.group()
def tools() -> None:
    """See the tools."""


@tools.command("list")
@json_option
@with_client
def list_tools(client: "Client", as_json: bool) -> None:
    """List the tools that this key may use."""
    _print_tools(client.list_tools(), as_json)


@tools.command("search")
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, 50), default=5, show_default=True)
@json_option
@with_client
def search_tools(client: "Client", query: tuple[str, ...], limit: int, as_json: bool) -> None:
    """List the tools that best fit a request, best first."""
    _print_tools(client.search_tools(" ".join(query), limit), as_json)


def _print_tools(found: list["ToolInfo"], as_json: bool) -> None:
    rows = [dataclasses.asdict(tool) for tool in found]
    summaries = [row | {"description": row["description"].partition("\n")[0]} for row in rows]
    print_rows(rows if as_json else summaries, ("name", "risk", "description"), as_json)


@tools.command("export")
@click.argument("format", type=click.Choice(["openai", "openai-responses", "anthropic", "gemini", "mcp"]))
@click.option("--strict", is_flag=True, help="Have the provider hold the model to the schemas.")
@click.option("--only", multiple=True, help="Just this tool. May be repeated.")
@click.option("--query", help="Just the tools that best fit this request.")
@click.option("--limit", type=click.IntRange(1, 50), default=5, show_default=True, help="With --query.")
@click.option("--pair", is_flag=True, help="find_tools and call_tool in place of the whole list.")
@click.option("--plans", is_flag=True, help="Add run_plan.")
@with_client
def export_tools(client: "Client", format: Any, only: tuple[str, ...], **options: Any) -> None:
    """Print the tools as a model provider's definitions. Notes on them go to standard error."""
    definitions = client.tools_for(format, only=only or None, **options)
    print_json(definitions)
    for note in definitions.notes:
        click.echo(f"{note.tool or format}: {note.message}", err=True)


@click.command()
@click.argument("artifact_id")
@click.argument("target", type=click.File("wb"))
@with_client
def download(client: "Client", artifact_id: str, target: IO[bytes]) -> None:
    """Save an artifact as TARGET (- writes standard output)."""
    for piece in client.download(artifact_id):
        target.write(piece)
    target.flush()


tools.add_command(lint)
COMMANDS = (call, wait_for, tools, download)
