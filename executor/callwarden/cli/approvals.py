"""callwarden approvals"""

import dataclasses
import json
from typing import TYPE_CHECKING

import click

from callwarden.cli.calling import print_result, with_client
from callwarden.cli.common import json_option, print_json, print_rows

if TYPE_CHECKING:
    from callwarden.client import Client

_SHOWN_CHARACTERS = 80


@click.group()
def approvals() -> None:
    """See, approve and reject held calls, as the approver whose key is in CALLWARDEN_API_KEY."""


@approvals.command("list")
@json_option
@with_client
def list_held(client: "Client", as_json: bool) -> None:
    """List the held calls that you may approve, oldest first."""
    rows = [dataclasses.asdict(held) for held in client.list_approvals()]
    for row in () if as_json else rows:
        text = json.dumps(row["arguments"], ensure_ascii=False)
        row["arguments"] = text if len(text) <= _SHOWN_CHARACTERS else "(long: see `approvals show`)"
        row["approved"] = f"{len(row['approved_by'])} of {row['approvers_needed']}"
    print_rows(rows, ("call_id", "tool", "risk", "subject", "end_user", "approved", "arguments"), as_json)


@approvals.command()
@click.argument("call_id")
@with_client
def show(client: "Client", call_id: str) -> None:
    """Print a held call whole: its arguments, the reasons, and the rules that asked."""
    if not (found := client.list_approvals(call_id)):
        raise click.ClickException("No call with this id waits for your approval.")
    print_json(dataclasses.asdict(found[0]))


@approvals.command()
@click.argument("call_id")
@click.option("--comment", default="")
@click.option("--totp", default="", help="The current code, if the call needs MFA.")
@with_client
def approve(client: "Client", call_id: str, comment: str, totp: str) -> None:
    """Approve a held call. With enough approvals, it runs."""
    print_result(client.approve(call_id, comment, totp=totp))


@approvals.command()
@click.argument("call_id")
@click.option("--comment", default="", help="The model is told this.")
@with_client
def reject(client: "Client", call_id: str, comment: str) -> None:
    """Reject a held call."""
    print_result(client.reject(call_id, comment))
