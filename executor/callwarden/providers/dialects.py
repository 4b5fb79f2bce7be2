"""The part of JSON Schema that each provider takes."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_BOUNDS = frozenset({"minimum", "maximum", "minItems", "maxItems"})
_NUMERIC = frozenset({"exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_COUNTS = frozenset({"minLength", "maxLength", "minProperties", "maxProperties", "uniqueItems"})
_TIMES = frozenset({"date-time", "date", "time"})
_FORMATS = _TIMES | {"duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BEYOND_A_GRAMMAR = re.compile(r"\(\?[^:]|\\[1-9bBkpP]|\{\d*,?\d{3,}")


@dataclass(frozen=True, eq=False)
class Dialect:
    keywords: frozenset[str]
    """Besides type, description, enum, anyOf, items, properties, required and additionalProperties."""
    formats: frozenset[str] | None = None
    strict: bool = False
    all_required: bool = False
    most_min_items: float = float("inf")
    parameter_names: re.Pattern[str] | None = None
    per_schema: Mapping[str, int] = field(default_factory=dict)
    per_request: Mapping[str, int] = field(default_factory=dict)

    def keeps(self, keyword: str, value: Any) -> bool:
        if keyword not in self.keywords:
            return False
        if keyword == "format":
            return self.formats is None or value in self.formats
        if keyword == "pattern":
            return not (self.strict and _BEYOND_A_GRAMMAR.search(value))
        if keyword.startswith("exclusive"):  # Draft 4 has flags here.
            return not isinstance(value, bool)
        return keyword != "minItems" or value <= self.most_min_items


def excess(counts: Counter[str], limits: Mapping[str, int]) -> str:
    return next((f"more than {most} {what}" for what, most in limits.items() if counts[what] > most), "")


_ORDINARY = _BOUNDS | _NUMERIC | _COUNTS | {"format", "pattern", "default", "examples", "title"}
_ANTHROPIC_NAMES = re.compile(r"[A-Za-z0-9_.-]{1,64}")

PLAIN = Dialect(_ORDINARY)
OPENAI_STRICT = Dialect(
    _BOUNDS | _NUMERIC | {"format", "pattern"},
    _FORMATS,
    strict=True,
    all_required=True,
    per_schema={
        "properties": 5000,
        "levels of nesting": 10,
        "enum values": 1000,
        "characters in names and enum values": 120_000,
        "characters in one enum of over 250 values": 15_000,
    },
)
ANTHROPIC = Dialect(_ORDINARY, parameter_names=_ANTHROPIC_NAMES)
ANTHROPIC_STRICT = Dialect(
    frozenset({"format", "pattern", "default", "minItems"}),
    _FORMATS | {"uri"},
    strict=True,
    most_min_items=1,
    parameter_names=_ANTHROPIC_NAMES,
    per_request={"strict tools": 20, "optional parameters": 24, "parameters of several types": 16},
)
GEMINI = Dialect(_BOUNDS | {"format"}, _TIMES)
