"""Tells approvers that a call waits. It works from the stored calls, so that a restart loses no notice."""

import asyncio
import contextlib
import hashlib
import json
from functools import partial

from sqlalchemy import select

from callwarden.audit.committer import NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.search import search
from callwarden.core import Core
from callwarden.notices.notice import Notice
from callwarden.store import calls
from callwarden.store.database import Row, Unreachable
from callwarden.store.tables import calls as table

_POLL_SECONDS = 0.25
_HELD = select(table.c.id, table.c.tenant, table.c.status, table.c.owner, table.c.epoch).where(
    table.c.status == "pending_approval"
)


async def tell_approvers(core: Core) -> None:
    seen: set[tuple[str, str]] = set()
    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            channels = {
                name: each for name, each in core.settings.channels.items() if "approvals" in each.use
            }
            try:
                held = await _ours(core) if channels else []
            except (Unreachable, NotRecorded):
                continue
            due = [
                (row["id"], name)
                for row in held
                for name, channel in channels.items()
                if channel.serves(row["tenant"], "approvals")
            ]
            for call_id, name in due:
                if (call_id, name) not in seen:
                    group.create_task(_tell(core, call_id, name))
            seen = set(due)


async def _ours(core: Core) -> list[Row]:
    """The held calls that this process tells of. It adopts those of a process that has ended, for the next round."""
    store = core.store

    def adopt(journal: Journal, writer: str) -> None:
        for row in held:
            if row["owner"] == writer:
                calls.change(journal.connection, row, owner=store.writer, epoch=store.epoch)

    held = store.reading.execute(_HELD).fetchall()
    for writer in {row["owner"] for row in held} - {store.writer}:
        with store.borrow(writer) as has_ended:
            if has_ended:
                await core.committer.commit(partial(adopt, writer=writer), large=True)
    return [row for row in held if row["owner"] == store.writer]


async def _tell(core: Core, call_id: str, channel: str) -> None:
    def waiting() -> Row | None:
        row = calls.by_id(core.store.reading, call_id)
        return row if row and row["status"] == "pending_approval" else None

    def is_wanted() -> bool:
        with contextlib.suppress(Unreachable):
            return bool(waiting())
        return True

    earlier = search(core.store.reading, {"call_id": call_id, "kind": "notice", "status": "ok"}, None)
    if (row := waiting()) and not any(record["channel"] == channel for record in earlier):
        facts = {"call_id": call_id, "tool": row["tool"], "run_id": row["run_id"]}
        await core.outbox.send(channel, _notice(row, channel, core.settings.public_url), facts, is_wanted)


def _notice(row: Row, channel: str, site: str | None) -> Notice:
    """Nothing in it comes from the model, and the arguments stay behind sign-in."""
    subject, link = json.loads(row["caller"])["subject"], site and f"{site}/console/approvals/{row['id']}"
    text = (
        f"{ascii(subject)[1:-1]} of {row['tenant']} wants to run {row['tool']}. "
        f"The call expires at {row['expires_at'][:16].replace('T', ' ')} UTC.\n"
        f"Review it: {link or f'callwarden approvals show {row["id"]}'}"
    )
    data = {"call_id": row["id"], "tool": row["tool"], "expires_at": row["expires_at"], "url": link}
    identity = hashlib.sha256(f"{row['id']}/{channel}".encode()).hexdigest()[:32]
    return Notice(
        identity, "approval.requested", row["tenant"], f"Approval needed: {row['tool']}", text, data
    )
