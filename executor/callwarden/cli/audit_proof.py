"""The audit commands that give and check proof."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.audit_options import Source, folder_option, progress, with_filters, with_source
from callwarden.cli.common import print_json, visible, workspace_option
from callwarden.workspace.layout import Workspace

if TYPE_CHECKING:
    from callwarden.audit.checkpoints import Checkpoint
    from callwarden.audit.verify import Report

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@with_source
@with_filters
@click.option("--format", "form", type=click.Choice(["jsonl", "csv", "ocsf"]), default="jsonl")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Or else standard output."
)
@click.option("--follow", "-f", is_flag=True, help="Print only new records, as they are written: for a SIEM.")
def export(source: Source, filters: dict[str, Any], form: str, output: Path | None, follow: bool) -> None:
    """Write the records that match. JSON Lines with no filter but --tenant can be verified offline."""
    if follow:
        from callwarden.audit.export import lines
        from callwarden.audit.veil import veiled

        if form == "csv" or output:
            raise click.UsageError("--follow prints jsonl or ocsf on standard output.")
        for record in source.follow_audit(**filters):
            click.echo(lines([veiled(record) if filters.get("tenant") else record], form), nl=False)
    elif output is None or (output.exists() and not output.is_file()):
        with click.open_file(str(output or "-"), "wb") as stream:
            stream.writelines(source.export_audit(form, **filters))
    else:  # An export that fails midway does not take the place of an earlier one.
        draft = output.with_name(f"{output.name}.{os.getpid()}.part")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.writelines(source.export_audit(form, **filters))
            draft.replace(output)
        finally:
            draft.unlink(missing_ok=True)


@click.command()
@click.argument("export_file", metavar="[EXPORT]", type=_FILE, required=False)
@folder_option
@click.option("--tenant", help="Only this tenant's chains of the workspace.")
@click.option("--public-key", type=_FILE, help="From `audit public-key`. An export needs it.")
@click.option(
    "--checkpoint",
    "places",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A file or folder of earlier checkpoints. Repeat it for more.",
)
@click.option("--allow-unsigned", is_flag=True, help="With --public-key, accept unsigned checkpoints too.")
def verify(
    export_file: Path | None,
    folder: Path,
    tenant: str | None,
    public_key: Path | None,
    places: tuple[Path, ...],
    allow_unsigned: bool,
) -> None:
    """Check each chain of the workspace or of an export. Exits with 1, and names the record, if one is broken."""
    from callwarden.audit import checkpoints
    from callwarden.audit.offline import verify_export
    from callwarden.store.location import cluster_of
    from callwarden.store.sealing import SECRET_FILE
    from callwarden.store.store import sealer_of

    if export_file and (tenant or not public_key):
        raise click.UsageError("An export is verified whole, with --public-key from `audit public-key`.")
    key = checkpoints.read_public_key(public_key) if public_key else None
    if (
        not key
        and places
        and (cluster_of(state := Workspace(folder).state) or (state / SECRET_FILE).exists())
    ):
        key = sealer_of(state).signing_key.public_key()
    earlier = (
        each
        for place in places
        for each in checkpoints.read(place, key, unsigned=allow_unsigned or not public_key)
    )
    if export_file and key:
        with open(export_file, "rb") as file, progress("Verifying", export_file.stat().st_size) as reach:
            report = verify_export(_counted(file, reach), key, earlier)
        _refuse_if_broken(report)
    else:
        report = _verified(Workspace(folder).state, earlier, tenant)
        _check_index(Workspace(folder).state)
    for line in _findings(report, of_export=bool(export_file)):
        click.echo(visible(line))
    if places and not report.anchors:
        raise click.ClickException(
            "No checkpoint could be compared: each is empty, of another tenant, or newer than the export."
        )


def _counted(lines: Iterable[bytes], reach: Callable[[int], None]) -> Iterator[bytes]:
    position = 0
    for number, line in enumerate(lines):
        position += len(line)
        if not number % 1000:
            reach(position)
        yield line


def _findings(report: "Report", *, of_export: bool) -> Iterator[str]:
    yield f"OK: {report.records} records in {len(report.checkpoint.heads)} chains are whole."
    if of_export:
        whose = "every tenant" if report.checkpoint.tenant is None else f"tenant {report.checkpoint.tenant!r}"
        yield f"The service signed this export of {whose} at {report.checkpoint.time}."
    if report.erased:
        yield f"{report.erased} records lack details that a recorded erasure removed."
    if report.withheld:
        yield f"{report.withheld} records lack details that named other tenants, which the service signed for."
    if not report.anchors:
        when = " before the export was made" if of_export else ""
        yield f"Not checked: whether a chain was cut off or rewritten to its end{when}. That needs --checkpoint."
        return
    newest = f", the newest of {report.anchored_at}" if report.anchored_at else ", unsigned"
    yield f"They agree with {report.anchors} checkpoints{newest}."
    if report.unanchored:
        yield f"{report.unanchored} records are later than the checkpoints; a cut after them would not show."


def _verified(state: Path, earlier: Iterable["Checkpoint"], tenant: str | None) -> "Report":
    from callwarden.audit.search import newest_id
    from callwarden.audit.verify import verify
    from callwarden.store.database import reading

    with reading(state) as connection, progress("Verifying", newest_id(connection)) as reach:
        report = verify(connection, earlier, tenant, reach)
    _refuse_if_broken(report)
    if tenant and not report.records:
        raise click.ClickException(f"The audit has no tenant {tenant!r}.")
    return report


def _refuse_if_broken(report: "Report") -> None:
    if report.faults:
        raise click.ClickException("\n  ".join(["The audit is broken:", *map(visible, report.faults)]))


def _check_index(state: Path) -> None:
    from callwarden.audit.archive import opened
    from callwarden.audit.index import INDEX_FILE

    if (state / INDEX_FILE).exists():
        with opened(state) as archive:
            if archive.index.differs():
                raise click.ClickException(
                    "The chains are whole, but the search index was changed, so searches may have missed records. "
                    "Run: callwarden audit reindex"
                )


@click.command()
@with_source
@click.option("--tenant", default="", help="Only this tenant's chains, so that it can be given to them.")
def checkpoint(source: Source, tenant: str) -> None:
    """Print each chain's head, signed. Keep it where the service cannot write. A workspace is verified first."""
    from callwarden.audit.local import LocalAudit

    if isinstance(source, LocalAudit):
        print_json(_verified(source.state, (), tenant or None).checkpoint.signed(source.signing_key).document)
    else:
        print_json(source.audit_checkpoint(tenant))


@click.command("public-key")
@with_source
def public_key(source: Source) -> None:
    """Print the key that verifies checkpoints and exports. Take it once, and keep it with the checkpoints."""
    click.echo(source.audit_public_key(), nl=False)


@click.command()
@workspace_option
def reindex(workspace: Workspace) -> None:
    """Make the search index anew from the records."""
    from callwarden.audit.archive import opened

    with opened(workspace.state) as archive, progress("Indexing", archive.index.newest) as reach:
        archive.index.clear()
        while archive.index.advance():
            reach(archive.index.last)


COMMANDS = (export, verify, checkpoint, public_key, reindex)
