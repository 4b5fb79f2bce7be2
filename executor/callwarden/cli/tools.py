"""`callwarden tools lint`, which needs no running service."""

import fnmatch
import sys
from collections import Counter

import click

from callwarden.cli.common import json_option, print_json, visible, workspace_option
from callwarden.cli.starting import prepare, run
from callwarden.lint.finding import LEVELS, RULES
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import did_you_mean, nearest


def _ignored(context: click.Context, parameter: click.Parameter, given: list[str]) -> list[tuple[str, str]]:
    pairs = [(rule, names or "*") for rule, _, names in (each.partition(":") for each in given)]
    for rule, _ in pairs:
        if rule not in RULES:
            advice = did_you_mean(nearest(rule, RULES)) or f" The rules are {', '.join(RULES)}."
            raise click.BadParameter(f"There is no rule {rule!r}.{advice}")
    return pairs


@click.command()
@workspace_option
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE[:TOOL]",
    callback=_ignored,
    help="Leave out a rule, for all tools or for those that match, such as near_duplicate:crm_*. May be repeated.",
)
@click.option(
    "--fail-on", type=click.Choice(LEVELS), default="warning", help="Exit with 1 from this level up."
)
@json_option
def lint(workspace: Workspace, ignore: list[tuple[str, str]], fail_on: str, as_json: bool) -> None:
    """Find what makes models choose or call a workspace's tools badly."""
    prepare()
    from callwarden.doctor import loaded_tools
    from callwarden.lint.report import findings

    catalogue, folder = run(loaded_tools(workspace))
    found = [
        each
        for each in findings(catalogue, folder)
        if not any(each.rule == rule and fnmatch.fnmatchcase(each.tool, names) for rule, names in ignore)
    ]
    for each in found:
        if as_json:
            print_json(each._asdict(), None)
        else:
            about = f"{each.tool}: " if each.tool else ""
            click.echo(visible(f"{each.file}:{each.line}: {each.level}: {about}{each.message} [{each.rule}]"))
    counts = Counter(each.level for each in found)
    totals = {"tool": len(catalogue.tools)} | {level: counts[level] for level in reversed(LEVELS)}
    click.echo(", ".join(f"{n:,} {what}{'' if n == 1 else 's'}" for what, n in totals.items()), err=True)
    sys.exit(any(counts[level] for level in LEVELS[LEVELS.index(fail_on) :]))
