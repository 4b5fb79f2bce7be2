"""`callwarden tasks`."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.calling import print_result, with_client
from callwarden.cli.common import json_option, print_json, print_rows, visible

if TYPE_CHECKING:
    from callwarden.client import Client, Task


@click.group()
def tasks() -> None:
    """Run calls in the background."""


@tasks.command()
@click.argument("tool")
@click.argument("arguments", default="{}")
@click.option("--watch", "watches", is_flag=True, help="Stay, and print the progress and the result.")
@click.option("--notify", metavar="CHANNEL", help="Send download links there when the task ends.")
@click.option("--idempotency-key")
@click.option("--run", "run_id", default="")
@with_client
def submit(client: "Client", tool: str, arguments: str, watches: bool, **options: Any) -> None:
    """Submit TOOL with JSON ARGUMENTS (- reads standard input). Prints only the task's id."""
    task = client.submit(tool, sys.stdin.read() if arguments == "-" else arguments, **options)
    if not task.id and task.result and task.result.error:
        raise click.ClickException(visible(f"{task.result.error.code}: {task.result.error.message}"))
    click.echo(task.id, err=watches)
    if watches:
        follow(client, task.id)


@tasks.command()
@click.argument("task_id")
@with_client
def show(client: "Client", task_id: str) -> None:
    """Print how a task stands."""
    _print(client.get_task(task_id))


@tasks.command()
@click.argument("task_id")
@with_client
def watch(client: "Client", task_id: str) -> None:
    """Print progress on standard error, then the result. Exits with 1 unless the status is ok."""
    follow(client, task_id, client.get_task(task_id).event - 1)


@tasks.command()
@click.argument("task_id")
@with_client
def cancel(client: "Client", task_id: str) -> None:
    """Stop a task, and print how it stands."""
    _print(client.cancel_task(task_id))


@tasks.command("list")
@click.option("--open", "only_open", is_flag=True, help="Only those that have not ended.")
@click.option("--limit", type=click.IntRange(1), default=100)
@json_option
@with_client
def listing(client: "Client", only_open: bool, limit: int, as_json: bool) -> None:
    """List your tasks, newest first."""
    found = client.list_tasks(only_open=only_open, limit=limit)
    print_rows(map(_stated, found), ("id", "tool", "status", "created_at"), as_json)


def follow(client: "Client", task_id: str, after: int = 0) -> None:
    last = ""
    for task in client.watch_task(task_id, after):
        if task.result:
            print_result(task.result)
        words: list[str] = [task.status]
        if task.status == "pending_approval":
            words.append(f"of call {task.call_id}")
        elif said := task.progress:
            words += [f"{said.done:.15g}" + (f"/{said.total:.15g}" if said.total else ""), said.message]
        if (line := " ".join(words).strip()) != last:  # Each call of a plan makes an event.
            click.echo(visible(last := line), err=True)


def _print(task: "Task") -> None:
    shown = _stated(task)
    print_json(shown | {"result": _stated(task.result)} if task.result else shown)


def _stated(value: Any) -> dict[str, Any]:
    return {name: each for name, each in dataclasses.asdict(value).items() if each or name == "output"}
