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
        for pause in (*_PAUSES, None):
            async with self._places[name]:
                channel = self._reloader.catalogue.settings.channels.get(name)
                if not (channel and is_wanted()):
                    break
                delivery = Delivery(channel, notice, bounds)
                try:
                    await self._notifier.deliver(delivery)
                    failure = None
                except CallError as error:
                    log.warning("A notice did not reach the channel %s: %s", name, failure := error)
                attempts += delivery.attempts
            if not failure or not pause:
                break
            await asyncio.sleep(min(max(pause, failure.retry_after), _PAUSES[-1]))
        if attempts or failure:
            ending = {"status": "failed", "code": failure.code} if failure else {"status": "ok"}
            record = Record(notice.tenant, "notice", facts | ending | {"channel": name}, {"egress": attempts})
            with contextlib.suppress(NotRecorded):
                await self._committer.record(record)
        return bool(attempts) and not failure
