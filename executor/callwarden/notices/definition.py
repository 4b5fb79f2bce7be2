"""send_notification exists for the tenants that have a channel for agents."""

from collections.abc import Mapping

from callwarden.notices.settings import ADDRESS, Channel
from callwarden.registry.declaration import Declaration
from callwarden.registry.tool import Definition, NotifyAction

_PARAMETERS = {
    "type": "object",
    "properties": {
        "subject": {
            "type": "string",
            "minLength": 1,
            "maxLength": 200,
            "description": "One line that says what it is about.",
        },
        "text": {
            "type": "string",
            "minLength": 1,
            "maxLength": 20_000,
            "description": "The message, as plain text.",
        },
        "channel": {
            "type": "string",
            "description": "A channel's name. Needed only if you have more than one.",
        },
        "to": {
            "type": "array",
            "items": {"type": "string", "pattern": ADDRESS},
            "maxItems": 50,
            "description": "Email addresses, in place of the channel's own recipients. A person must then approve.",
        },
    },
    "required": ["subject", "text"],
    "additionalProperties": False,
}


def definitions(channels: Mapping[str, Channel]) -> list[Definition]:
    offered = [channel for channel in channels.values() if "agents" in channel.use]
    tenants = sorted({tenant for channel in offered for tenant in channel.tenants})
    declared = Declaration(
        name="send_notification",
        description="Send a message to the team by chat, email or webhook. Use it to report results or raise an alert.",
        risk="low",
        category="collaboration",
        parameters=_PARAMETERS,
        **({} if not tenants or any(channel.shared for channel in offered) else {"tenants": tenants}),
    )
    return [Definition("built in", declared, NotifyAction())] if offered else []
