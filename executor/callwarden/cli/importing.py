"""Commands that write tool files from descriptions of other systems."""

import collections
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.common import print_rows, visible, workspace_option
from callwarden.workspace.layout import SETTINGS_FILE, Workspace
from callwarden_policy.errors import SetupError, did_you_mean, nearest

if TYPE_CHECKING:
    from callwarden.openapi.importer import Importer


def _matching(pattern: str, wanted: str) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def check(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        if not all(
            re.fullmatch(pattern, each) for each in (given if parameter.multiple else [given]) if each
        ):
            raise click.BadParameter(f"write it as {wanted}")
        return given

    return check


def _base_url(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    from callwarden.openapi.access import checked_base

    try:
        return None if given is None else checked_base(given)
    except ValueError:
        raise click.BadParameter("write it as https://HOST[:PORT][/PATH]") from None


@click.group("import")
def importing() -> None:
    """Write tool files from an API's description."""


@importing.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@workspace_option
@click.option(
    "--tag", "tags", multiple=True, help="Only operations with this tag. Filters take * and repeat."
)
@click.option("--path", "paths", multiple=True, help="Only these paths, such as '/orders*'.")
@click.option("--operation", "operations", multiple=True, help="Only this operationId or tool name.")
@click.option("--method", "methods", multiple=True, help="Only this HTTP method.")
@click.option("--deprecated", is_flag=True, help="Include deprecated operations.")
@click.option("--base-url", callback=_base_url, help="Replaces every server in the document, with its path.")
@click.option("--private", is_flag=True, help="Let the host of --base-url have private addresses.")
@click.option(
    "--prefix",
    default="",
    callback=_matching(r"[A-Za-z][A-Za-z0-9_.-]{0,29}", "up to 30 letters, digits and underscores"),
    help="Begins each tool's name.",
)
@click.option("--scheme", help="The security scheme to use, where an operation offers several.")
@click.option(
    "--secret", "secrets", multiple=True, help=f"Use this secret of {SETTINGS_FILE} for every tool."
)
@click.option("--omit", "omitted", multiple=True, help="Leave out parameters and body members of this name.")
@click.option(
    "--risk",
    "risks",
    multiple=True,
    metavar="METHOD=TIER",
    callback=_matching(
        r"(?i)(get|head)=read|(get|head|post|put|patch|delete)=(low|high|critical)", "POST=low"
    ),
    help="By default GET is read, DELETE is critical and the rest are high.",
)
@click.option(
    "--output",
    "-o",
    metavar="NAME",
    callback=_matching(r"\w[\w.-]{0,99}", "a file name in tools/, without a folder"),
    help="The file in tools/. By default it is named after the prefix or the API.",
)
@click.option("--split", is_flag=True, help="Write one file for each tag.")
@click.option("--force", is_flag=True, help="Replace files that are there, with any edits in them.")
@click.option("--dry-run", is_flag=True, help="List the tools, and write nothing.")
def openapi(
    file: Path,
    workspace: Workspace,
    output: str | None,
    split: bool,
    force: bool,
    dry_run: bool,
    risks: tuple[str, ...],
    **options: Any,
) -> None:
    """Write HTTP tools from an OpenAPI 3.0 or 3.1 document, in JSON or YAML."""
    from callwarden.openapi import files
    from callwarden.openapi.document import Document
    from callwarden.openapi.importer import Importer, Options

    if options["private"] and not options["base_url"]:
        raise click.UsageError("--private needs --base-url, so that the document does not choose the host.")
    known = workspace.settings().secrets
    for name in options["secrets"]:
        if name not in known:
            raise SetupError(f"{SETTINGS_FILE} has no secret {name!r}.{did_you_mean(nearest(name, known))}")
    tiers = {method.upper(): tier.lower() for method, _, tier in (each.partition("=") for each in risks)}
    importer = Importer(Document.read(file), Options(risks=tiers, **options))
    importer.run()
    for operation, why in importer.skipped:
        click.echo(visible(f"Skipped {operation[:300]}: {why}."), err=True)
    if not importer.tools:
        raise SetupError("There is no operation to import.")

    stem = re.sub(r"\.ya?ml$", "", output) if output else importer.api
    texts = files.texts_of(importer.tools, stem, split=split)
    if dry_run:
        rows = (
            {**tool.declaration, "tags": tool.operation.tags, "request": tool.operation}
            for tool in importer.tools
        )
        print_rows(rows, ("name", "risk", "tags", "request"))
    else:
        files.write(
            workspace.tools, texts, {tool.declaration["name"] for tool in importer.tools}, force=force
        )
    click.echo(f"{'Would write' if dry_run else 'Wrote'} {_summary(importer, list(texts))}")
    if missing := {name: each for name, each in importer.secrets.items() if name not in known}:
        click.echo(
            f"\nThe tools load once {SETTINGS_FILE} has these secrets. Check the hosts, and name your tenants:\n"
        )
        click.echo(files.secret_lines(missing), nl=False)


def _summary(importer: "Importer", names: list[str]) -> str:
    risks = collections.Counter(tool.declaration["risk"] for tool in importer.tools)
    origins = {"/".join(tool.declaration["http"]["url"].split("/")[:3]) for tool in importer.tools}
    place = f"{len(names)} files in tools/" if names[1:] else f"tools/{names[0]}"
    return (
        f"{len(importer.tools)} tool{'s' * (len(importer.tools) > 1)} to {place} "
        f"({', '.join(f'{count} {risk}' for risk, count in risks.items())}), and skipped {len(importer.skipped)}. "
        f"Requests go to {visible(', '.join(sorted(origins)))}."
    )
