"""What the audit commands share: filters, progress, and the choice between a workspace and a running service."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from callwarden.cli.calling import with_client
from callwarden.cli.keys import local_user
from callwarden.workspace.layout import SETTINGS_FILE, Workspace

if TYPE_CHECKING:
    from callwarden.audit.local import LocalAudit
    from callwarden.client import Client

type Source = LocalAudit | Client
type Command = Callable[..., None]

folder_option = click.option(
    "--workspace",
    "-w",
    "folder",
    type=click.Path(path_type=Path),
    default=".",
    envvar="CALLWARDEN_WORKSPACE",
    help="The folder with callwarden.yaml.",
)
_FILTERS = {
    "tenant": click.option("--tenant"),
    "subject": click.option("--subject", "--caller", "subject"),
    "end_user": click.option("--end-user"),
    "tool": click.option("--tool"),
    "status": click.option("--status", "--outcome", "status", help="Such as allowed, ok, denied or failed."),
    "code": click.option("--code", help="The first fault's, such as cpu_limit."),
    "kind": click.option("--kind", help="Such as decision or outcome."),
    "call_id": click.option("--call", "call_id"),
    "run_id": click.option("--run", "run_id"),
    "trace_id": click.option("--trace", "trace_id"),
    "since": click.option("--since", help="A date or time (UTC by default), or how long ago: 15m, 24h, 7d."),
    "until": click.option("--until", help="The same; it is not included."),
}


def with_filters(command: Command) -> Command:
    @functools.wraps(command)
    def filtered(*source: Any, **given: Any) -> None:
        filters = {name: value for name in _FILTERS if (value := given.pop(name)) is not None}
        command(*source, filters=filters, **given)

    return functools.reduce(lambda inner, option: option(inner), reversed(_FILTERS.values()), filtered)


def with_source(command: Command) -> Command:
    """Reads the workspace's files; or asks the service, given --address, or a key and no workspace."""
    # Here --end-user is a filter: nobody reads the audit for somebody else.
    options = [
        each for each in vars(with_client(lambda: None))["__click_params__"] if each.name != "end_user"
    ]

    @folder_option
    @functools.wraps(command)
    def chosen(folder: Path, **given: Any) -> None:
        connection = {option.name: given.pop(option.name) for option in options}
        source_of = click.get_current_context().get_parameter_source
        named = [name for name in ("address", "folder") if source_of(name) is ParameterSource.COMMANDLINE]
        if len(named) == 2:
            raise click.UsageError("Give --workspace or --address, not both.")
        nowhere = source_of("folder") is ParameterSource.DEFAULT and not (folder / SETTINGS_FILE).exists()
        if named == ["address"] or (nowhere and os.environ.get("CALLWARDEN_API_KEY")):
            with_client(lambda client: command(client, **given))(**connection, end_user=None)
        else:
            from callwarden.audit.local import LocalAudit

            command(LocalAudit(Workspace(folder).state, local_user(), progress), **given)

    vars(chosen)["__click_params__"][:0] = options
    return chosen


@contextlib.contextmanager
def progress(label: str, length: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal. Gives a function that is told each position."""
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=max(length, 1), label=label, file=sys.stderr, hidden=hidden) as bar:
        yield lambda position: bar.update(min(position, length) - bar.pos)
        bar.update(max(length, 1) - bar.pos)
