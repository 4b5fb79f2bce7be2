"""callwarden audit erase"""

import contextlib
import time
from collections import Counter
from typing import Any

import click

from callwarden.cli.audit_options import progress
from callwarden.cli.common import workspace_option
from callwarden.cli.keys import local_user
from callwarden.workspace.layout import Workspace

_SHORTEST_TEXT = 4
_NOTICE_SECONDS = 1
"""A running service looks for erasures twice a second."""
_COUNTS = {
    "records": "records",
    "stored_calls": "stored calls",
    "cancelled_calls": "of them held, and so cancelled",
    "tasks": "tasks",
    "alerts": "alerts",
    "artifacts": "artifacts",
    "votes": "votes",
    "revoked_keys": "revoked keys",
}


@click.command()
@workspace_option
@click.option("--tenant", required=True)
@click.option("--end-user", help="All that was done for this person, and each mention as an end user.")
@click.option("--subject", "--caller", "subject", help="All that this caller or approver did.")
@click.option("--containing", help="Each detail, stored call and artifact that has exactly this text.")
@click.option("--call", "call_id", help="One call.")
@click.option("--before", help="All that is older than this date or time, or this long: 90d.")
@click.option("--note", default="", help="Why, for the audit. Name a ticket, not the person.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--rewrite", is_flag=True, help="Rewrite the database even if it is large and calls must wait.")
def erase(
    workspace: Workspace, tenant: str, note: str, dry_run: bool, yes: bool, rewrite: bool, **ways: Any
) -> None:
    """Erase personal values for good. The chains stay verifiable, and no call can run a second time."""
    from callwarden.audit import scrubbing
    from callwarden.audit.erasure import Erasure
    from callwarden.audit.index import INDEX_FILE
    from callwarden.audit.query import Filters, moment
    from callwarden.audit.search import newest_id, search
    from callwarden.audit.targets import Target
    from callwarden.store.database import DATABASE_FILE, reading
    from callwarden.store.location import cluster_of
    from callwarden.store.store import Store

    given: list[Any] = [(by, value) for by, value in ways.items() if value]
    if len(given) != 1:
        raise click.UsageError("Give one of --end-user, --subject, --containing, --call and --before.")
    [(by, value)] = given
    Filters(tenant, value).checked()
    if by == "containing" and len(value) < _SHORTEST_TEXT:
        raise click.UsageError(f"--containing needs at least {_SHORTEST_TEXT} characters.")
    target = Target(by, moment(value) if by == "before" else value, tenant)
    with reading(workspace.state) as connection:
        if not search(connection, {"tenant": tenant}, 1):
            raise click.ClickException(f"The audit has no tenant {tenant!r}.")

    def run(*, only_count: bool) -> Counter[str]:
        with contextlib.closing(Store(workspace.state, "cli")) as store:
            erasure = Erasure(
                store, target, {"operator": local_user(), "note": note or None}, dry_run=only_count
            )
            with progress("Counting" if only_count else "Erasing", newest_id(store.reading)) as reach:
                return erasure.run(reach)

    if dry_run or not yes:
        click.echo(f"Would erase values from: {_listed(run(only_count=True))}.")
        if dry_run:
            return
        click.confirm("This cannot be undone. Erase them?", abort=True)
    counts, ended = run(only_count=False), time.monotonic()
    click.echo(f"Erased values from: {_listed(counts)}.")
    whole = rewrite or scrubbing.can_rewrite_unnoticed(workspace.state)
    emptied = scrubbing.scrub(
        workspace.state, rewrite=(INDEX_FILE, DATABASE_FILE) if whole else (INDEX_FILE,)
    )
    time.sleep(max(ended + _NOTICE_SECONDS - time.monotonic(), 0))
    if cluster_of(workspace.state):
        click.echo(
            "PostgreSQL's write-ahead log, replicas and backups keep the old values until they are overwritten or "
            f"expire.{'' if whole else ' To also rewrite its tables, while calls are refused: --rewrite'}"
        )
    elif not whole:
        click.echo(
            "They were overwritten in place. To also rewrite the whole file, while calls wait: --rewrite"
        )
    left = [
        counts["running_calls"] and f"{counts['running_calls']} calls are still running",
        counts["active_keys"] and f"{counts['active_keys']} keys of this subject are not revoked",
        not emptied and "a long read keeps the write-ahead log from being emptied",
    ]
    if any(left):
        raise click.ClickException(
            f"Not finished: {'; '.join(map(str, filter(None, left)))}. Then run this again."
        )


def _listed(counts: Counter[str]) -> str:
    return (
        ", ".join(f"{counts[name]} {words}" for name, words in _COUNTS.items() if counts[name]) or "nothing"
    )
