"""A tool as callers are shown it, whatever the front."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Listing:
    """It is equal only to itself, so what is derived from it can be cached until the tool changes."""

    name: str
    description: str
    input_schema: dict[str, Any]
    risk: str
    version: str
    display_name: str = ""
    output_schema: dict[str, Any] | None = None
    category: str = ""
    labels: tuple[str, ...] = ()
    idempotent: bool = False
    reaches_outside: bool = False
