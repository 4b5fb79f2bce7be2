"""The one way that a notice leaves. Its passage is granted the channel's address and nothing else."""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callwarden.notices import notice as forms
from callwarden.notices.notice import Notice
from callwarden.notices.settings import Channel
from callwarden.outside.egress import Egress
from callwarden.outside.secrets import revealed
from callwarden_policy.egress.grant import Bound, Grant
from callwarden_policy.egress.hosts import Destination, Url
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import CallError, Denied, Failed, Fault, SetupError
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.limits import Limits, Stopped, exceeded

log = logging.getLogger(__name__)

_LIMITS = Limits(wall_seconds=30, egress_mb=4)
_PATH = re.compile(r"(?<=POST) /\S*")


@dataclass
class Delivery:
    """One try at one notice, and what became of it. It raises Stopped when nobody knows."""

    channel: Channel
    notice: Notice
    bounds: Sequence[Bound] = ()
    attempts: list[dict[str, Any]] = field(default_factory=list)
    refused_recipients: list[str] = field(default_factory=list)
    passage: Passage | None = None

    @property
    def may_have_arrived(self) -> bool:
        return self.passage is not None and self.passage.taken > 0


class Notifier:
    def __init__(self, root: Path, egress: Egress) -> None:
        self._root, self._egress = root, egress

    async def deliver(self, delivery: Delivery) -> None:
        try:
            async with asyncio.timeout(_LIMITS.wall_seconds):
                await (self._mail if delivery.channel.smtp else self._post)(delivery)
        except TimeoutError:
            raise exceeded("time_limit", _LIMITS) from None
        except SetupError as error:
            log.error("A channel cannot be used: %s", error)
            raise Failed(
                Fault("channel_unavailable", "The channel is not set up properly. Tell the operator.")
            ) from None
        except Denied as error:
            raise Denied(Fault(error.code, _PATH.sub("", str(error)))) from None
        finally:
            for attempt in delivery.attempts:  # The path of a chat webhook is its password.
                attempt.pop("path", None)
                attempt.update({"reason": _PATH.sub("", attempt["reason"])} if "reason" in attempt else {})

    def _open(self, delivery: Delivery, destination: Destination) -> Passage:
        rule = Rule.model_validate(
            {"host": str(destination), **({"private": True} if delivery.channel.private else {})}
        )
        grant = Grant([rule], delivery.bounds)
        delivery.passage = self._egress.passage(delivery.notice.tenant, grant, _LIMITS, (), delivery.attempts)
        return delivery.passage

    async def _post(self, delivery: Delivery) -> None:
        from callwarden_sandbox.http.responses import Response, error_of

        channel = delivery.channel
        given = channel.webhook or channel.slack
        assert given
        url = given if isinstance(given, str) else revealed(self._root, given).strip()
        try:
            target = Url.of(url)
            if channel.signing_secret:
                headers, body = forms.for_webhook(
                    delivery.notice, revealed(self._root, channel.signing_secret)
                )
            else:
                headers, body = {}, forms.for_slack(delivery.notice)
        except ValueError:
            raise SetupError("its URL or its signing secret is malformed") from None
        headers |= {"content-type": "application/json", "user-agent": "callwarden"}
        passage = self._open(delivery, target.destination)
        async with passage.request("POST", target, headers.items(), body) as reply:
            pass  # The status says all. A body that broke off would get the notice sent again.
        if not 200 <= reply.status < 300:  # What it said may quote the URL.
            error: CallError = error_of(
                Response(reply.status, {"retry-after": reply.headers.get("retry-after", "")}, b"")
            )
            advice = "Try again later" if error.retryable else "Tell the operator"
            message = f"The channel answered HTTP {reply.status}. {advice}."
            kind = Stopped if passage.unanswered else Failed
            raise kind(
                Fault("channel_failed", message), retryable=error.retryable, retry_after=error.retry_after
            )

    async def _mail(self, delivery: Delivery) -> None:
        from callwarden.notices.mail import send

        smtp, notice = delivery.channel.smtp, delivery.notice
        assert smtp
        message = forms.for_mail(notice, smtp.sender, notice.to or delivery.channel.to)
        password = revealed(self._root, smtp.password) if smtp.password else None
        passage = self._open(delivery, smtp.destination)
        delivery.refused_recipients = await send(passage, smtp, password, self._egress.tls, message)
