"""callwarden keys"""

import getpass
import json
import os
from datetime import timedelta
from typing import Any

import click

from callwarden.cli.common import journal_of, json_option, print_rows, workspace_option
from callwarden.workspace.layout import Workspace


def local_user() -> str:
    """Who runs the command, for the audit. A container's user may have no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


@click.group()
def keys() -> None:
    """Create, list and revoke API keys."""


def _duration(context: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    from callwarden.audit.query import duration

    if (length := duration(text)) is None:
        raise click.BadParameter("write a number and s, m, h or d, such as 90d")
    return length


def _attributes(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    attributes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        try:
            if not (equals and name.strip(":")):
                raise ValueError
            attributes[name.removesuffix(":")] = json.loads(value) if name.endswith(":") else value
        except ValueError:
            raise click.BadParameter("write NAME=TEXT or NAME:=JSON") from None
    return attributes


@keys.command()
@workspace_option
@click.option("--tenant", required=True)
@click.option("--subject", required=True, help="Who holds the key.")
@click.option("--role", "roles", multiple=True, required=True, help="Such as agent. Repeat it for more.")
@click.option(
    "--attribute",
    "attributes",
    multiple=True,
    callback=_attributes,
    help="NAME=TEXT or NAME:=JSON, for policy.",
)
@click.option("--delegate", is_flag=True, help="The key may name the end user that it acts for.")
@click.option("--expires-in", callback=_duration, help="Such as 30m, 12h or 90d. Without it, never.")
def create(workspace: Workspace, expires_in: timedelta | None, **given: Any) -> None:
    """Print a new key. It is stored only as a hash, so it cannot be shown again."""
    from callwarden.identity import keys
    from callwarden.store.tables import now

    with journal_of(workspace) as journal:
        click.echo(
            keys.create(
                journal, expires_at=None if expires_in is None else now(expires_in), by=local_user(), **given
            )
        )


@keys.command()
@workspace_option
@click.argument("key_id")
def revoke(workspace: Workspace, key_id: str) -> None:
    """Revoke a key, given its id or the key itself. A running service refuses it at once."""
    from callwarden.identity import keys

    with journal_of(workspace) as journal:
        keys.revoke(journal, key_id, local_user())


@keys.command("list")
@workspace_option
@json_option
def list_keys(workspace: Workspace, as_json: bool) -> None:
    """List the keys, without their secrets."""
    from callwarden.identity import keys
    from callwarden.store.database import reading

    with reading(workspace.state) as connection:
        print_rows(
            keys.list_all(connection),
            ("id", "tenant", "subject", "roles", "delegate", "expires_at", "revoked_at"),
            as_json,
        )


@keys.command()
@workspace_option
@click.argument("key_id")
def totp(workspace: Workspace, key_id: str) -> None:
    """Give an approver's key a second factor, and print the otpauth:// URI for an authenticator app."""
    from callwarden.identity import keys, totp
    from callwarden.identity.caller import Unauthenticated

    try:
        with journal_of(workspace) as journal:
            click.echo(totp.enrol(journal, keys.id_of(key_id), local_user()))
    except Unauthenticated as error:
        raise click.ClickException(str(error)) from error
