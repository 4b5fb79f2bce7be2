"""callwarden policy explain, replay and shadow"""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.common import json_option, print_json, workspace_option
from callwarden.cli.keys import _attributes
from callwarden.cli.policy_printing import print_explanation, print_report
from callwarden.cli.starting import run
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import CallError, SetupError

if TYPE_CHECKING:
    from callwarden.workbench.cases import Case
    from callwarden.workbench.history import Selection
    from callwarden_policy.opa.bundle import Bundle

_CHANGED, _FAILED, _UNJUDGED = 1, 2, 3


def rules_of(workspace: Workspace, draft: Path | None) -> "Bundle":
    from callwarden_policy.opa.bundle import Bundle

    return Bundle.of_draft(draft) if draft else Bundle.read(workspace.rego)


@click.command()
@workspace_option
@click.argument("call_id", required=False)
@click.option("--draft", type=click.Path(path_type=Path), help="Ask this folder of rules instead.")
@click.option("--revision", help="Ask this kept revision instead.")
@click.option("--tool", help="Imagine a call of this tool. The options below describe it.")
@click.option("--arguments", default="{}", help="As JSON.")
@click.option("--tenant")
@click.option("--subject", default="someone")
@click.option("--end-user")
@click.option("--role", "roles", multiple=True, default=["agent"])
@click.option("--attribute", "attributes", multiple=True, callback=_attributes, help="As for `keys create`.")
@click.option("--time", help="RFC 3339; now, if left out.")
@click.option("--approved-by", "approvers", multiple=True, metavar="SUBJECT")
@click.option("--mfa", is_flag=True, help="The approvers gave a second factor.")
@json_option
def explain(
    workspace: Workspace,
    call_id: str | None,
    draft: Path | None,
    revision: str | None,
    as_json: bool,
    **call: Any,
) -> None:
    """Say which rules decide a recorded call, by its own revision, or an imagined one, by rego/."""
    from callwarden import programs
    from callwarden.workbench import explain as explaining
    from callwarden.workbench.comparison import kept_draft
    from callwarden_policy.opa.draft import Draft

    if bool(call_id) == bool(call["tool"]) or (call["tool"] and not call["tenant"]):
        raise click.UsageError("Give a CALL_ID, or --tool and --tenant for an imagined call.")
    if draft and revision:
        raise click.UsageError("Give --draft or --revision, not both.")
    opa = run(programs.opa())
    policy = kept_draft(opa, workspace.state, revision) if revision else None
    if draft or not (call_id or policy):
        policy = Draft.of(opa, rules_of(workspace, draft))
    if call_id:
        found = explaining.explain_call(opa, workspace.state, call_id, tenant=call["tenant"], draft=policy)
    else:
        assert policy
        found = [explaining.explain(opa, policy, run(_imagined(workspace, **call)))]
    for number, explanation in enumerate(found):
        if as_json:
            print_json(dataclasses.asdict(explanation), None)
        else:
            click.echo("\n" * bool(number), nl=False)
            print_explanation(explanation)


async def _imagined(
    workspace: Workspace,
    tool: str,
    arguments: str,
    tenant: str,
    subject: str,
    end_user: str | None,
    roles: tuple[str, ...],
    attributes: dict[str, Any],
    time: str | None,
    **approval: Any,
) -> "Case":
    from callwarden.identity.caller import Caller
    from callwarden.workbench import offline
    from callwarden.workbench.explain import imagined
    from callwarden.workbench.history import moment_of
    from callwarden_policy.errors import did_you_mean, nearest

    caller = Caller(tenant, subject, roles, attributes, end_user, key_id="imagined")
    approval["time"] = moment_of(time) if time else None
    async with offline.own_sandbox(workspace) as (sandbox, folder):
        loaded = await offline.load(workspace, sandbox, folder, folder / "no rules")
        tools = loaded.catalogue.unlisted | loaded.catalogue.tools
        if (found := tools.get(tool)) is None:
            missing = f"No tool is named {tool!r}.{did_you_mean(nearest(tool, tools))}"
            raise SetupError("\n".join([missing, *loaded.problems]))
        try:
            sql = imagined(found, caller, arguments).input["arguments"].get("sql")
            query = await offline.touched_by(workspace, sandbox, found, caller, sql)
        except CallError as error:
            raise SetupError(f"The call would be refused before policy is asked: {error}") from None
    return imagined(found, caller, arguments, query=query, **approval)


def _selection_options[T: Callable[..., None]](command: T) -> T:
    for option in (
        click.option(
            "--calls", "every_call", is_flag=True, help="Print each such call as JSON, not a summary."
        ),
        click.option("--until", help="A date or time; UTC unless it has an offset."),
        click.option("--since", help="A date or time; UTC unless it has an offset."),
        click.option("--tool"),
        click.option("--tenant"),
    ):
        command = option(command)
    return command


def _selection(tenant: str | None, tool: str | None, since: str | None, until: str | None) -> "Selection":
    from callwarden.workbench.history import Selection

    return Selection.of(tenant, tool, since, until)._replace(by_operator=True)


def _print_call(finding: dict[str, Any]) -> None:
    print_json(finding, None)


@click.command()
@workspace_option
@click.option("--draft", type=click.Path(path_type=Path), help="A folder of rules to take in place of rego/.")
@_selection_options
@click.option(
    "--accept",
    "accepted",
    type=click.Choice(["stricter", "unjudged"]),
    multiple=True,
    help="Exit with 0 despite calls that are newly held or refused, or that cannot be judged.",
)
@json_option
def replay(
    workspace: Workspace,
    draft: Path | None,
    accepted: tuple[str, ...],
    every_call: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Show the recorded calls that the rules would now treat differently, or that cannot be judged.

    Exits with 0 if there are none, 1 if some change, 2 on an error or with no calls to replay, and 3 if some
    cannot be judged.
    """
    from callwarden import programs
    from callwarden.workbench.replay import replay
    from callwarden_policy.opa.draft import Draft

    try:
        opa = run(programs.opa())
        policy, each = Draft.of(opa, rules_of(workspace, draft)), _print_call if every_call else None
        report = replay(opa, workspace.state, policy, _selection(**chosen), each=each)
        if not (report.unchanged or report.changed or report.unjudged):
            raise SetupError("The audit has no such decisions to replay.")
    except BrokenPipeError:
        raise
    except (SetupError, OSError) as error:
        click.ClickException(str(error)).show()
        sys.exit(_FAILED)
    if not every_call:
        print_report(report, as_json)
    if report.changed > (report.stricter if "stricter" in accepted else 0):
        sys.exit(_CHANGED)
    sys.exit(_UNJUDGED if report.unjudged and "unjudged" not in accepted else 0)


@click.command()
@workspace_option
@click.option("--revision", help="The draft's; that which was shadowed last, if left out.")
@_selection_options
@json_option
def shadow(
    workspace: Workspace, revision: str | None, every_call: bool, as_json: bool, **chosen: Any
) -> None:
    """Show the live calls that the draft in shadow_policy would have treated differently."""
    from callwarden.workbench.shadow_report import shadow_report

    each = _print_call if every_call else None
    report = shadow_report(workspace.state, _selection(**chosen), revision, each)
    if not every_call:
        print_report(report, as_json)


COMMANDS = (explain, replay, shadow)
