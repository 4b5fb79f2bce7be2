"""The reviewed definitions of a server's tools, as a file in tools/."""

import hashlib
import json
import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from callwarden.registry.folder import PINS
from callwarden_policy.errors import Failed, Fault, SetupError

type Offered = dict[str, dict[str, Any]]
"""Definitions as a server gives them, by name."""

MAX_BYTES = 8 << 20
_MAX_NAME = 256
_BEYOND_ASCII = re.compile(r"[^\n -~]")
# Python counts these as printable: fillers, variation selectors and the like.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


class Pins(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tools: dict[str, dict[str, Any]] = {}
    others: list[str] = []
    """What else the server offered, so that a misspelt name in its declaration can be told from those."""

    @classmethod
    def read(cls, server: str, content: bytes) -> Self:
        try:
            return cls.model_validate(json.loads(content))
        except (ValueError, RecursionError) as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise SetupError(
                f"tools/{file_name(server)}:{getattr(error, 'lineno', 1)}: this is not a file of pins ({why}). "
                f"Restore it, or remove it and run: callwarden upstream review {server}"
            ) from None

    @property
    def text(self) -> str:
        return legible({"tools": dict(sorted(self.tools.items())), "others": sorted(self.others)}) + "\n"


def legible(value: Any, *, sort_keys: bool = False) -> str:
    """JSON in which whatever a screen would hide or obey is written as its escape."""

    def shown(found: re.Match[str]) -> str:
        character = found[0]
        is_seen = character.isprintable() and not _BLANK.match(character)
        return character if is_seen else json.dumps(character)[1:-1]

    return _BEYOND_ASCII.sub(shown, json.dumps(value, indent=2, ensure_ascii=False, sort_keys=sort_keys))


def file_name(server: str) -> str:
    return server + PINS


def digests(tools: Offered) -> dict[str, str]:
    """Everything counts, annotations too, except the order of keys."""
    return {
        name: hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()
        for name, definition in tools.items()
    }


def offered_in(listing: bytes) -> Offered:
    """`_meta` is left out: nobody is shown it, and servers put counters there."""
    try:
        if len(listing) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MB")
        offered: Offered = {}
        for definition in json.loads(listing):
            name = definition.get("name") if isinstance(definition, dict) else None
            if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME):
                raise ValueError("a tool has no proper name")
            definition.pop("_meta", None)
            if offered.setdefault(name, definition) != definition:
                raise ValueError("two tools have one name")
        return offered
    except (ValueError, TypeError, RecursionError) as error:
        message = f"The server's list of tools cannot be used: {error}. Tell the operator."
        raise Failed(Fault("upstream_broken", message)) from None
