"""Tools that one caller could be offered together, and that a model could not tell apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from callwarden.lint.finding import Remark
from callwarden.lint.wording import terms
from callwarden.registry.tool import Tool
from callwarden.search.words import split

_ALIKE = 0.75
_ALIKE_UNDER_ONE_NAME = 0.5
_RAREST_TERMS = 4
_COMPARED = 40
"""For each of those terms. It keeps the time linear where thousands of tools share a few words."""


class _Said(NamedTuple):
    tool: Tool
    name: frozenset[str]
    description: frozenset[str]


def remarks(tools: Sequence[Tool]) -> Iterator[tuple[Tool, Remark]]:
    """Each tool is reported once, with the most alike of those before it."""
    said = [_Said(tool, terms(tool.name), terms(tool.listing.description)) for tool in tools]
    users = Counter(term for each in said for term in each.description)
    earlier: dict[object, list[_Said]] = defaultdict(list)
    for each in said:
        if len(each.description) < 2:  # Reported as vague.
            continue
        shared = sorted((term for term in each.description if users[term] > 1), key=lambda t: (users[t], t))
        keys = [*shared[:_RAREST_TERMS], ("name", _letters(each.name)), each.description]
        others = {other.tool: other for key in keys for other in earlier[key][-_COMPARED:]}
        likeness = {tool: _likeness(each, other) for tool, other in others.items()}
        alike = [tool for tool in others if likeness[tool] and _offered_together(each.tool, tool)]
        if twin := max(alike, key=likeness.__getitem__, default=None):
            message = (
                f"It reads almost like {twin.name} ({twin.definition.place}). "
                "Merge them, or say in each description when to choose it over the other."
            )
            yield each.tool, Remark("near_duplicate", message, ("description",))
        for key in keys:
            earlier[key].append(each)


def _letters(name: frozenset[str]) -> frozenset[str]:
    return frozenset(term for term in name if not (term.isdigit() or term in ("v", "get")))


def _likeness(first: _Said, second: _Said) -> float:
    """0 unless they are near duplicates."""
    common = len(first.description & second.description)
    likeness = common / (len(first.description) + len(second.description) - common)
    if likeness < _ALIKE_UNDER_ONE_NAME:
        return 0
    # As create_user and delete_user are: the names differ, and the descriptions say so in the same words.
    if (first.name ^ second.name) & (first.description ^ second.description) - {"get"}:
        return 0
    if _are_inverse(split(first.tool.name), split(second.tool.name)):
        return 0
    return likeness if likeness >= _ALIKE or _letters(first.name) == _letters(second.name) else 0


def _are_inverse(first: list[str], second: list[str]) -> bool:
    """As csv_to_json and json_to_csv are."""
    return "to" in first and first != second and sorted(first) == sorted(second)


def _offered_together(*tools: Tool) -> bool:
    """Roles do not keep tools apart, since a caller may have several."""
    tenants = [set(tool.declaration.tenants) for tool in tools if tool.declaration.tenants]
    tenants += (set(source.tenants) for tool in tools for source in tool.sources.values() if source.tenants)
    return not tenants or bool(set.intersection(*tenants))
