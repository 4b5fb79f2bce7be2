"""The commands for upstream MCP servers."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from callwarden.cli.common import journal_of, json_option, print_rows, visible, workspace_option
from callwarden.cli.starting import prepare, run
from callwarden.workspace.layout import Workspace

if TYPE_CHECKING:
    from callwarden.upstream.review import Finding, Survey

_TO_REVIEW = ("new", "changed", "removed")
_COLOURS = {"+": "green", "-": "red"}

servers_argument = click.argument("servers", nargs=-1)
tenant_option = click.option(
    "--tenant", help="Ask with this tenant's secrets. By default, the first that has them."
)


@click.group()
def upstream() -> None:
    """Review the tools of upstream MCP servers."""


@upstream.command("list")
@servers_argument
@workspace_option
@tenant_option
@json_option
def list_tools(servers: tuple[str, ...], workspace: Workspace, tenant: str | None, as_json: bool) -> None:
    """Ask the servers for their tools, and say how each stands. Exits with 1 if any needs a review."""
    surveys, all_answered = _surveys(workspace, servers, tenant)
    rows = [
        {"server": each.endpoint.server.name, **vars(found)} for each in surveys for found in each.findings()
    ]
    print_rows(rows, ("server", "tool", "name", "risk", "state"), as_json)
    sys.exit(not all_answered or any(row["state"] in _TO_REVIEW for row in rows))


@upstream.command()
@servers_argument
@workspace_option
@tenant_option
@click.option("--tool", "tools", multiple=True, help="Only this tool, as the server calls it. Repeatable.")
@click.option(
    "--yes", is_flag=True, help="Accept without asking, to review the diff of the pin file instead."
)
def review(
    servers: tuple[str, ...], workspace: Workspace, tenant: str | None, tools: tuple[str, ...], yes: bool
) -> None:
    """Show each new, changed or removed tool, and pin those that you accept."""
    surveys, is_done = _surveys(workspace, servers, tenant)
    for unknown in set(tools).difference(
        *(each.offered.keys() | each.reviewed.tools.keys() for each in surveys)
    ):
        raise click.BadParameter(f"no server that answered has a tool {unknown!r}.", param_hint="--tool")
    for survey in surveys:
        waiting = [
            found
            for found in survey.findings()
            if found.state in _TO_REVIEW and (not tools or found.tool in tools)
        ]
        accepted = [found for found in waiting if _is_accepted(survey, found, yes)]
        if accepted:
            _record(workspace, survey, accepted)
        survey.accept(workspace.tools, [found.tool for found in accepted])
        outcome = f"accepted {len(accepted)} of {len(waiting)}" if waiting else "nothing to review"
        click.echo(f"{survey.endpoint.server.name}: {outcome}.")
        is_done &= len(accepted) == len(waiting)
    sys.exit(not is_done)


def _surveys(workspace: Workspace, servers: Sequence[str], tenant: str | None) -> tuple[list["Survey"], bool]:
    prepare()
    from callwarden.upstream.review import Survey, Unreachable, surveys

    async def gather() -> list[Survey | Unreachable]:
        return [each async for each in surveys(workspace, servers, tenant)]

    outcomes = run(gather())
    for each in outcomes:
        if isinstance(each, Unreachable):
            click.echo("\n".join(map(visible, str(each).split("\n"))), err=True)
    answered = [each for each in outcomes if isinstance(each, Survey)]
    return answered, len(answered) == len(outcomes)


def _is_accepted(survey: "Survey", found: "Finding", yes: bool) -> bool:
    click.secho(f"{found.name} is {found.state}. Its risk tier: {found.risk}.", bold=True)
    for line in survey.difference(found.tool):
        click.secho(visible(line), fg=_COLOURS.get(line[0]))
    if found.obstacle:
        click.echo(visible(f"It cannot be accepted: {found.obstacle}.") + "\n")
        return False
    accepted = yes or click.confirm("Accept?")
    click.echo()
    return accepted


def _record(workspace: Workspace, survey: "Survey", accepted: Sequence["Finding"]) -> None:
    import getpass

    from callwarden.audit.record import SERVICE_TENANT, Record

    tools = [{"tool": each.tool, "change": each.state, "pinned": each.digest or None} for each in accepted]
    details = {"server": survey.endpoint.server.name, "tools": tools, "operator": getpass.getuser()}
    with journal_of(workspace) as journal, journal.transaction():
        journal.append(Record(SERVICE_TENANT, "upstream_reviewed", {}, details))
