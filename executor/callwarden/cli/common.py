"""Options and printing that commands share. Whatever a model or tool wrote is printed as text."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.workspace.layout import Workspace

if TYPE_CHECKING:
    from callwarden.audit.journal import Journal

workspace_option = click.option(
    "--workspace",
    "-w",
    type=click.Path(path_type=Path),
    default=".",
    envvar="CALLWARDEN_WORKSPACE",
    callback=lambda context, parameter, path: Workspace(path),
    help="The folder with callwarden.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


@contextlib.contextmanager
def database_faults() -> Iterator[None]:
    import sqlite3

    try:
        yield
    except sqlite3.Error as error:
        from callwarden.store.connection import detail_of

        raise click.ClickException(
            f"The database failed: {detail_of(error)}. A change may or may not have been made."
        ) from error


@contextlib.contextmanager
def journal_of(workspace: Workspace) -> Iterator["Journal"]:
    from callwarden.audit.journal import Journal
    from callwarden.store.store import Store

    with database_faults(), contextlib.closing(Store(workspace.state, "cli")) as store:
        yield Journal(store)


def visible(text: str) -> str:
    """Escapes what a terminal would obey or hide, in a way that JSON also reads."""
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    )


def print_json(value: Any, indent: int | None = 2) -> None:
    click.echo("\n".join(map(visible, json.dumps(value, indent=indent, ensure_ascii=False).split("\n"))))


def print_rows(rows: Iterable[dict[str, Any]], columns: Sequence[str], as_json: bool = False) -> None:
    if as_json:
        for row in rows:
            print_json(row, None)
        return
    cells = [[name.upper() for name in columns]]
    for row in rows:
        values = (row.get(name) or "-" for name in columns)
        cells.append(
            [visible(",".join(value) if isinstance(value, list) else str(value)) for value in values]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
