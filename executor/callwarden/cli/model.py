"""callwarden model"""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import click

from callwarden.cli.common import visible, workspace_option
from callwarden.cli.starting import prepare, run
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import CallError, SetupError, did_you_mean, nearest

if TYPE_CHECKING:
    from callwarden.data.reader import Reader

_tenant_option = click.option("--tenant", help="Read the source as this tenant. By default, as its first.")


@click.group()
def model() -> None:
    """Draft and check the semantic models behind the analytics tools."""
    prepare()


@contextlib.asynccontextmanager
async def _reading(workspace: Workspace, name: str, tenant: str | None) -> AsyncIterator["Reader"]:
    from callwarden.data.locations import Locator
    from callwarden.data.reader import Reader, Readers
    from callwarden.identity.caller import Caller
    from callwarden.workbench.offline import own_sandbox

    settings = workspace.settings()
    source = settings.sources[name]
    if source.tenants and tenant and tenant not in source.tenants:
        raise SetupError(f"The tenants of {name} are {', '.join(source.tenants)}, not {tenant}.")
    caller = Caller(tenant or next(iter(source.tenants), "any"), "cli")
    async with (
        own_sandbox(workspace) as (sandbox, _),
        contextlib.aclosing(Locator(workspace, sandbox)) as locator,
    ):
        try:
            yield Reader(Readers(sandbox, locator), name, source, caller, limits=settings.ceiling)
        except CallError as error:
            raise SetupError(f"source {name}: {error.__cause__ or error}") from None


@model.command()
@click.argument("source", required=False)
@workspace_option
@_tenant_option
@click.option("--name", help="The model's name, and its file's. By default, the source's.")
@click.option("--time-zone", default="UTC", help="Where the business's days begin, such as Asia/Shanghai.")
@click.option("--currency", default="", help="The unit of columns that look like money, such as EUR.")
@click.option("--print", "to_stdout", is_flag=True, help="Print the draft instead of saving it.")
def init(
    source: str | None,
    workspace: Workspace,
    tenant: str | None,
    name: str | None,
    time_zone: str,
    currency: str,
    to_stdout: bool,
) -> None:
    """Draft a model of SOURCE in models/, with its keys, relationships, dimensions and plain metrics."""
    from callwarden.bi.building import models_in
    from callwarden.bi.draft import Draft
    from callwarden.bi.survey import Table, snake, survey

    settings = workspace.settings()
    chosen = source or (next(iter(settings.sources)) if len(settings.sources) == 1 else "")
    if chosen not in settings.sources:
        advice = did_you_mean(nearest(chosen, settings.sources))
        raise SetupError(
            f"Name a source of callwarden.yaml: {', '.join(settings.sources) or 'it has none'}.{advice}"
        )
    if settings.sources[chosen].tenant_column and not (tenant or settings.sources[chosen].tenants):
        raise SetupError(f"{chosen} holds the rows of several tenants. Say whose to look at with --tenant.")
    name = snake(name or chosen) or "model"
    path = workspace.root / "models" / f"{name}.yaml"
    if path.exists() and not to_stdout:
        raise SetupError(f"models/{path.name} is there already. Use --name or --print.")

    async def tables() -> list[Table]:
        async with _reading(workspace, chosen, tenant) as reader:
            return await survey(reader)

    if not (found := run(tables())):
        raise SetupError(f"The source {chosen} has no tables.")
    draft = Draft(found, currency)
    text = draft.text(name, chosen, time_zone)
    [made] = models_in("the draft", text.encode(), settings)
    if to_stdout:
        click.echo(text, nl=False)
        return
    path.parent.mkdir(exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    counts = f"datasets: {len(made.datasets)}, relationships: {len(made.joins)}, metrics: {len(made.metrics)}"
    for line in (f"Wrote models/{path.name} ({counts}). Review it.", *draft.remarks):
        click.echo(visible(line))


@model.command()
@workspace_option
@_tenant_option
def check(workspace: Workspace, tenant: str | None) -> None:
    """Load every model and try it against its source. Exits with 1 if anything does not fit."""
    from callwarden.bi.fitting import misfits
    from callwarden.bi.folder import ModelFolder, read_models
    from callwarden.bi.metrics import UNSTATED
    from callwarden_analytics.semantic.model import Model

    async def faults_of(each: Model) -> list[str]:
        async with _reading(workspace, each.source, tenant) as reader:
            return [fault async for fault in misfits(each, reader)]

    settings = workspace.settings()
    folder = read_models(workspace.root, settings, ModelFolder())
    problems = [line for problem in folder.problems for line in problem.splitlines()]
    if not (folder.files or problems):
        raise SetupError("models/ has no model. Draft one with: callwarden model init")
    for name, file in folder.files.items():
        for each in file.models:
            if tenant and tenant not in (settings.sources[each.source].tenants or [tenant]):
                continue
            problems += (faults := [f"{name}: {fault}" for fault in run(faults_of(each))])
            if not faults:
                click.echo(visible(f"ok    {name}: {each.name} fits the source {each.source}"))
            if bare := [metric.name for metric in each.metrics.values() if metric.unit == UNSTATED]:
                click.echo(visible(f"note  {name}: these metrics have no unit: {', '.join(bare)}"))
    for problem in problems:
        click.echo(visible(f"FAIL  {problem}"))
    raise SystemExit(bool(problems))
