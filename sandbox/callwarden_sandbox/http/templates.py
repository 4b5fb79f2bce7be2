"""Placeholders, and the text that an argument becomes in one."""

import decimal
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from callwarden_policy.errors import Fault, Invalid

PLACEHOLDER = re.compile(r"\{(\{[\w.-]+(?:\|\w+)?\})\}|\{([\w.-]+)(?:\|(\w+))?\}")
"""`{name}` or `{name|style}` is an argument. `{{name}}` is the text `{name}`; other braces are just text."""
SEPARATORS = {"comma": ",", "space": " ", "pipe": "|"}
ABSENT: Any = object()


class Spread(dict[str, Any]):
    """An object whose members are parameters in their own right."""


class Indexed(dict[str, Any]):
    """A list or object that is sent as `name[0]` or `name[key]`, even in a multipart body."""


def placeholders(template: Any) -> Iterator[tuple[str, str | None]]:
    """Each one's argument and style."""
    if isinstance(template, str):
        yield from ((found[2], found[3]) for found in PLACEHOLDER.finditer(template) if found[2])
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from placeholders(each)


def alone(template: Any) -> re.Match[str] | None:
    found = PLACEHOLDER.fullmatch(template) if isinstance(template, str) else None
    return found if found and found[2] else None


def filled(template: Any, arguments: dict[str, Any]) -> Any:
    """A placeholder that stands alone keeps its type. What needs an argument that was left out is left out."""
    if isinstance(template, list):
        return [value for each in template if (value := filled(each, arguments)) is not ABSENT]
    if isinstance(template, dict):
        members = ((name, filled(each, arguments)) for name, each in template.items())
        return {name: value for name, value in members if value is not ABSENT}
    if not (found := alone(template)):
        return text_from(template, arguments) if isinstance(template, str) else template
    value, style = arguments.get(found[2], ABSENT), found[3]
    if style == "spread":
        return Spread(value) if isinstance(value, dict) else value
    if style == "indexed":
        value = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
        return Indexed(value) if isinstance(value, dict) else value
    return text_from(template, arguments) if style else value


def text_from(template: str, arguments: dict[str, Any], escape: Callable[[str], str] = str) -> Any:
    if any(arguments.get(name) is None for name, _ in placeholders(template)):
        return ABSENT
    return PLACEHOLDER.sub(
        lambda found: found[1] or escape(styled(found[2], arguments[found[2]], found[3])), template
    )


def styled(name: str, value: Any, style: str | None) -> str:
    if style == "json" or not isinstance(value, dict | list) or (isinstance(value, dict) and not style):
        return as_json(value) if style == "json" else as_text(value)
    separator = SEPARATORS.get(style or "", ",")
    items = value if isinstance(value, list) else [each for pair in value.items() for each in pair]
    texts = [as_text(item) for item in items if item is not None]
    if any(separator in text for text in texts):  # Most servers decode before they split, so no escape helps.
        raise unfit(name, f"is sent joined by {separator!r}, so no item can hold that character")
    return separator.join(texts)


def as_text(value: Any) -> str:
    if isinstance(value, float):  # Few servers read 1e-07.
        return format(decimal.Decimal(repr(value)), "f")
    return value if isinstance(value, str) else as_json(value)


as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def unfit(name: str, why: str) -> Invalid:
    return Invalid(Fault("invalid_value", f"{name} {why}.", name))
