"""Sends checkpoints to files and channels, when there is something new to sign."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Hashable
from pathlib import Path

from pydantic_core import to_json

from callwarden.audit import checkpoints
from callwarden.audit.checkpoints import Checkpoint
from callwarden.audit.record import SERVICE_TENANT, digest
from callwarden.audit.settings import Destination
from callwarden.core import Core
from callwarden.notices.notice import Notice


class Sender:
    """Each method raises OSError if a place failed, once the others have been served."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._sent: dict[Hashable, int] = {}
        self._notices: Counter[str] = Counter()

    async def to_files(self) -> None:
        await _all([self._write(each) for each in self._core.settings.audit.checkpoints_to])

    async def to_channels(self) -> None:
        """A shared channel gets one checkpoint of all tenants; any other gets one for each of its own."""
        await _all(
            [
                self._post(name, tenant)
                for name, channel in self._core.settings.channels.items()
                if "audit" in channel.use
                for tenant in channel.tenants or (None,)
            ]
        )

    async def _news(self, place: Hashable, tenant: str | None) -> tuple[Checkpoint, int] | None:
        """The record of having sent a checkpoint is no reason to send another."""
        store = self._core.store
        checkpoint = await asyncio.to_thread(checkpoints.read_current, store.state, tenant)
        notices = self._notices.total() if tenant is None else self._notices[tenant]
        records = sum(head.seq for head in checkpoint.heads) - notices
        return (
            None
            if records == self._sent.get(place, 0)
            else (checkpoint.signed(store.sealer.signing_key), records)
        )

    async def _write(self, destination: Destination) -> None:
        if news := await self._news(destination, destination.tenant):
            checkpoint, records = news
            name = f"{(checkpoint.time or '').replace(':', '')}-{self._core.store.writer}.json"
            path = destination.folder / name if destination.folder else destination.file or ""
            await asyncio.to_thread(_append, self._core.workspace.root / path, to_json(checkpoint.document))
            self._sent[destination] = records

    async def _post(self, channel: str, tenant: str | None) -> None:
        if news := await self._news((channel, tenant), tenant):
            checkpoint, records = news
            text, chain = to_json(checkpoint.document).decode(), tenant or SERVICE_TENANT
            data = {"checkpoint": checkpoint.document}
            notice = Notice(digest(text)[:32], "audit.checkpoint", chain, "Audit checkpoint", text, data)
            arrived = await self._core.outbox.send(channel, notice, {"about": "checkpoint"})
            self._notices[chain] += 1
            if not arrived:
                raise OSError(f"the channel {channel} did not take it")
            self._sent[channel, tenant] = records


async def _all(sendings: list[Awaitable[None]]) -> None:
    for outcome in await asyncio.gather(*sendings, return_exceptions=True):
        if outcome:
            raise outcome


def _append(path: Path, line: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(line + b"\n")
        file.flush()
        os.fsync(file.fileno())
