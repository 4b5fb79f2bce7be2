"""`callwarden plans`."""

from typing import IO, TYPE_CHECKING, Any

import click

from callwarden.cli.calling import print_result, with_client
from callwarden.cli.common import print_json
from callwarden.cli.tasks import follow

if TYPE_CHECKING:
    from callwarden.client import Client
    from callwarden.client.exchanges import Arguments

_file = click.argument("file", type=click.File(encoding="utf-8-sig"))


@click.group()
def plans() -> None:
    """Run several calls as one plan."""


@plans.command()
@_file
@click.option("--detach", is_flag=True, help="Print the task's id, and do not wait.")
@click.option("--notify", metavar="CHANNEL", help="Send download links there when the plan ends.")
@click.option("--idempotency-key")
@click.option("--run", "run_id", default="")
@with_client
def run(client: "Client", file: IO[str], detach: bool, **options: Any) -> None:
    """Run the plan in FILE, in YAML or JSON (- reads standard input). Exits with 1 unless the status is ok."""
    _submit(client, _read(file), detach, options)


@plans.command()
@click.argument("call_id")
@click.option("--detach", is_flag=True, help="Print the task's id, and do not wait.")
@with_client
def resume(client: "Client", call_id: str, detach: bool) -> None:
    """Try again the steps that a plan did not finish. To revise them, run a plan that has `resume`."""
    _submit(client, {"resume": call_id}, detach, {})


@plans.command()
@_file
@with_client
def check(client: "Client", file: IO[str]) -> None:
    """Say whether the plan in FILE would start. No step runs."""
    print_result(client.check("run_plan", _read(file)))


@plans.command()
def schema() -> None:
    """Print the JSON Schema of a plan."""
    from callwarden.plans.format import DESCRIPTION, SCHEMA

    print_json({"description": DESCRIPTION, **SCHEMA})


def _read(file: IO[str]) -> "Arguments":
    from callwarden.client.plans import arguments_of

    try:
        return arguments_of(file.read(), file.name)
    except ValueError as error:
        raise click.ClickException(str(error)) from None


def _submit(client: "Client", plan: "Arguments", detach: bool, options: dict[str, Any]) -> None:
    task = client.submit("run_plan", plan, **options)
    if not task.id and task.result:
        print_result(task.result)
    click.echo(task.id, err=not detach)
    if not detach:
        follow(client, task.id)
