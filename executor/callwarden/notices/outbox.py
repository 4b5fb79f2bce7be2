"""Sends the service's own notices, off the path of any call, and records what became of each."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.record import Record
from callwarden.notices.notice import Notice
from callwarden.notices.notifier import Delivery, Notifier
from callwarden.registry.reloader import Reloader
from callwarden_policy.egress.grant import Bound
from callwarden_policy.errors import CallError

log = logging.getLogger(__name__)

_PAUSES = (1, 5, 30, 120, 600)
_AT_ONCE = 4


class Outbox:
    def __init__(self, notifier: Notifier, reloader: Reloader, committer: Committer) -> None:
        self._notifier, self._reloader, self._committer = notifier, reloader, committer
        self._places: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE))

    async def send(
        self,
        name: str,
        notice: Notice,
        facts: dict[str, Any],
        is_wanted: Callable[[], bool] = lambda: True,
        bounds: Sequence[Bound] = (),
    ) -> bool:
        """Whether it arrived. It is tried again for some minutes, so a receiver may get it twice."""
        attempts: list[dict[str, Any]] = []
        failure: CallError | None = None
        try:
            for pause in (*_PAUSES, None):
                async with self._places[name]:
                    # The name may have been given to another tenant's channel meanwhile.
                    channel = self._reloader.catalogue.settings.channels.get(name)
                    if not (channel and channel.serves(notice.tenant, notice.use) and is_wanted()):
                        break
                    failure = await self._try(name, Delivery(channel, notice, bounds), attempts)
                if not failure or not pause:
                    break
                await asyncio.sleep(min(max(pause, failure.retry_after), _PAUSES[-1]))
        except asyncio.CancelledError:
            if attempts:  # Nobody is left to wait for it; the write goes ahead.
                self._record(name, notice, facts, attempts, "cancelled").cancel()
            raise
        if attempts or failure:
            with contextlib.suppress(NotRecorded):
                await self._record(name, notice, facts, attempts, failure.code if failure else None)
        return bool(attempts) and not failure

    async def _try(self, name: str, delivery: Delivery, attempts: list[dict[str, Any]]) -> CallError | None:
        try:
            await self._notifier.deliver(delivery)
        except CallError as error:
            log.warning("A notice did not reach the channel %s: %s", name, error)
            return error
        finally:
            attempts += delivery.attempts
        return None

    def _record(
        self,
        name: str,
        notice: Notice,
        facts: dict[str, Any],
        attempts: list[dict[str, Any]],
        code: str | None,
    ) -> asyncio.Future[None]:
        ending = {"status": "failed", "code": code} if code else {"status": "ok"}
        record = Record(notice.tenant, "notice", facts | ending | {"channel": name}, {"egress": attempts})
        return self._committer.record(record)
