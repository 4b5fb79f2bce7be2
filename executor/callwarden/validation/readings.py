"""What a refused value can only have meant. Where a guess could be wrong, there is no reading."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from callwarden.validation.shapes import Shape, alternatives, types_of
from callwarden.validation.spelling import read
from callwarden_policy.errors import Invalid


class Reading(NamedTuple):
    value: Any
    code: str
    message: str
    """Follows the field's name. It never quotes the value."""


ABSENT = Reading(None, "dropped_null", "was null, and was taken as left out.")
_NULLS = ("null", "None")
# Not 007, 1,000, 1.000 or 1e3: each could be an id, or another country's number.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.00?)?")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{2}0")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?([eE][+-]?[0-9]{1,3})?")
# Anything else could be several items, or a list that was cut off.
_ONE_ITEM = re.compile(r"[^\s,;|\[\]{}()<>\"'`\u3001\uff0c\uff1b]++")


def means_null(value: Any) -> bool:
    return value is None or value in _NULLS


def as_type(text: str, types: Collection[str]) -> Reading | None:
    """The value that `text` spells, for a place that takes no string."""
    text = text.strip()
    if _THOUSANDS.fullmatch(text):
        return None
    if "null" in types and text in _NULLS:
        return _decoded(None, "null")
    if "boolean" in types and text.lower() in ("true", "false"):
        return _decoded(text.lower() == "true", "a boolean")
    if ("integer" in types or "number" in types) and (whole := _INTEGER.fullmatch(text)):
        return _decoded(int(whole[1]), "a number")
    if "number" in types and _NUMBER.fullmatch(text) and Decimal(repr(float(text))) == Decimal(text):
        return _decoded(float(text), "a number")
    if ("array" in types or "object" in types) and text.startswith(("[", "{", "```")):
        try:
            value = read(text)[0]
        except Invalid:
            return None
        if isinstance(value, list) and "array" in types:
            return _decoded(value, "an array")
        if isinstance(value, dict) and "object" in types:
            return _decoded(value, "an object")
    return None


def as_choice(text: str, options: Sequence[Any]) -> Reading | None:
    folded = text.strip().casefold()
    alike = {each for each in options if isinstance(each, str) and each.casefold() == folded}
    if len(alike) == 1 and not _case_may_matter(text.strip(), option := alike.pop()):
        return Reading(option, "matched_choice", "differed from an accepted value in case or padding only.")
    spelt = as_type(text, ("boolean", "number"))
    if spelt and any(type(each) is type(spelt.value) and each == spelt.value for each in options):
        return spelt
    return None


def as_list(value: Any, root: Shape, shape: Shape) -> Reading | None:
    """A list of `value` alone, if that is plainly one of the items that `shape` asks for."""
    items = shape.get("items")
    shapes, types = list(alternatives(root, items)), types_of(root, items)
    if "prefixItems" in shape or means_null(value):
        return None
    if isinstance(value, dict):
        fits: object = value and any(value.keys() <= each.get("properties", {}).keys() for each in shapes)
    elif isinstance(value, str):
        listed = any(value in each.get("enum", ()) for each in shapes)
        fits = listed or (_ONE_ITEM.fullmatch(value) and ("string" in types or as_type(value, types)))
    elif isinstance(value, bool):
        fits = "boolean" in types
    else:
        fits = "number" in types or ("integer" in types and isinstance(value, int))
    return Reading([value], "wrapped_in_list", "was one item, and was put in a list.") if fits else None


def _case_may_matter(text: str, option: str) -> bool:
    """It does in a symbol, such as m, Mb or mW, but not in a code such as us."""
    return text != option and len(text) <= 2 and not (len(text) == 2 and text.islower() and option.isupper())


def _decoded(value: Any, kind: str) -> Reading:
    return Reading(value, "decoded_string", f"was a string, and was read as {kind}.")
