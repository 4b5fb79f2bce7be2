"""A message, and its form on each kind of channel. Its text stays text on all of them."""

import base64
import hmac
import re
import time
from dataclasses import dataclass, field
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from typing import Any

from pydantic_core import to_json

from callwarden.store.tables import now

_USES = {"approval.requested": "approvals", "audit.checkpoint": "audit"}
_MENTION = re.compile(r"(?<![\w.])@(?=\w)")


@dataclass(frozen=True)
class Notice:
    id: str
    """The same each time that it is sent, so that a receiver can drop repeats."""
    kind: str
    tenant: str
    subject: str
    text: str
    data: dict[str, Any] = field(default_factory=dict)
    """For webhooks."""
    to: tuple[str, ...] = ()
    """In place of the channel's own recipients."""

    @property
    def use(self) -> str:
        """What a channel must be for, to carry it."""
        return _USES.get(self.kind, "agents")


def for_webhook(notice: Notice, secret: str) -> tuple[dict[str, str], bytes]:
    """Signed as the Standard Webhooks specification says."""
    content = {"tenant": notice.tenant, "subject": notice.subject, "text": notice.text, **notice.data}
    body, moment = to_json({"type": notice.kind, "timestamp": now(), "data": content}), str(int(time.time()))
    key = (
        base64.b64decode(secret.removeprefix("whsec_") + "==")
        if secret.startswith("whsec_")
        else secret.encode()
    )
    signature = base64.b64encode(
        hmac.digest(key, f"{notice.id}.{moment}.".encode() + body, "sha256")
    ).decode()
    return {
        "webhook-id": notice.id,
        "webhook-timestamp": moment,
        "webhook-signature": f"v1,{signature}",
    }, body


def for_slack(notice: Notice) -> bytes:
    """No markup, no mention, and no preview, which would fetch a link that a model wrote."""
    text = "\n".join(filter(None, (notice.subject, notice.text)))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Slack needs <> for a mention. Services that copy its webhooks take a bare @all.
    text = _MENTION.sub("@\N{WORD JOINER}", text)
    return to_json({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def for_mail(notice: Notice, sender: str, recipients: tuple[str, ...]) -> EmailMessage:
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["To"] = sender, [Address(addr_spec=each) for each in recipients]
    # The library would decode an encoded word, and the mail would say other than what was approved.
    message["Subject"] = " ".join(notice.subject.split()).replace("=?", "=\N{WORD JOINER}?")
    message["Date"], message["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
    message["Message-ID"] = f"<{notice.id}@{sender.partition('@')[2]}>"
    message.set_content(notice.text)
    return message
