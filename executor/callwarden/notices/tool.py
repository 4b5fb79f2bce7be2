"""Runs send_notification."""

import fnmatch

from pydantic_core import to_json

from callwarden.notices.notice import Notice
from callwarden.notices.notifier import Delivery, Notifier
from callwarden.notices.settings import Channel
from callwarden.outside.egress import bounds_of
from callwarden.pipeline.call import Call
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest
from callwarden_policy.opa.client import PolicyError


def prepare(call: Call) -> None:
    """Policy and approver see the channel by name, and each recipient once and in lower case."""
    own = _own_channels(call)
    name = call.arguments.get("channel") or (next(iter(own)) if len(own) == 1 else "")
    if name not in own:
        close = nearest(name, own)
        message = f"Name one of your channels: {', '.join(own)}.{did_you_mean(close)}"
        raise Invalid(Fault("unknown_channel", message, "channel", tuple(own), close))
    channel = own[name]
    to = list(dict.fromkeys(address.lower() for address in call.arguments.get("to", ())))
    if to and not channel.recipients:
        raise Invalid(
            Fault("invalid_value", f"The channel {name} has fixed recipients, so leave out to.", "to")
        )
    if not to and channel.smtp and not channel.to:
        raise Invalid(Fault("missing_field", f"The channel {name} needs recipients, in to.", "to"))
    for index, address in enumerate(to):
        if not any(fnmatch.fnmatchcase(address, pattern.lower()) for pattern in channel.recipients):
            message = f"The channel {name} does not send to {address}."
            raise Invalid(Fault("invalid_value", message, f"to[{index}]", channel.recipients))
    call.arguments = call.arguments | {"channel": name} | ({"to": to} if to else {})


async def run(call: Call, notifier: Notifier) -> bytes:
    given, tenant = call.arguments, call.caller.tenant
    assert call.decision
    if given.get("to") and call.decision.risk == "low":
        raise PolicyError("the policy is from an earlier release. Give OPA a new `callwarden policy bundle`")
    sender = {
        "call_id": call.id,
        "caller": {"subject": call.caller.subject, "end_user": call.caller.end_user},
    }
    notice = Notice(
        call.id, "notification", tenant, given["subject"], given["text"], sender, tuple(given.get("to", ()))
    )
    delivery = Delivery(_own_channels(call)[given["channel"]], notice, bounds_of(call))
    try:
        await notifier.deliver(delivery)
    finally:
        call.started |= delivery.may_have_arrived
        call.egress += delivery.attempts
    refused = {"refused_recipients": delivery.refused_recipients} if delivery.refused_recipients else {}
    return to_json({"sent": True, "channel": given["channel"], **refused})


def _own_channels(call: Call) -> dict[str, Channel]:
    channels = call.catalogue.settings.channels.items()
    return {name: channel for name, channel in channels if channel.serves(call.caller.tenant, "agents")}
