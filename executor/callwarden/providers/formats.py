"""The formats by name."""

import contextlib
from typing import Any

from callwarden.providers.anthropic import Anthropic
from callwarden.providers.format import Format
from callwarden.providers.gemini import Gemini
from callwarden.providers.mcp import Mcp
from callwarden.providers.openai import Chat, Responses
from callwarden.providers.replies import Reply, Unusable

FORMATS = {each.name: each for each in (Chat(), Responses(), Anthropic(), Gemini(), Mcp())}


def named(name: str) -> Format:
    if name not in FORMATS:
        raise Unusable(f"There is no format {name[:50]!r}. Use one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def read(format: Format, reply: Any) -> Reply:
    """Calls in another provider's shape must not pass for an answer without calls."""
    if not isinstance(reply, dict | list):
        raise Unusable("The reply must be a JSON object or array.")
    try:
        found = format.read(reply)
    except Unusable as error:
        raise Unusable(_other_format(reply) or f"This is no {format.name} reply. {error}") from None
    if not found.calls and (advice := _other_format(reply)):
        raise Unusable(advice)
    return found


def _other_format(reply: Any) -> str:
    for other in FORMATS.values():
        with contextlib.suppress(Unusable):
            if other.read(reply).calls:
                return f"The reply has calls in the format {other.name!r}. Name that format."
    return ""
