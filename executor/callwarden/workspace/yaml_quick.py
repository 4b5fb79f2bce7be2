"""Reads everyday YAML with libyaml, many times faster than the full reader, and with the same result.

Whatever is rare or faulty raises Unusual, so that the full reader has the last word and words the error.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import yaml

type Lines = dict[int, dict[Any, int]]
"""For the id of each list or mapping, the line of each member."""

_MAX_DEPTH = 100
_MERGE = object()
# The two readers disagree on these: Unicode's own line ends, a byte order mark within the text, odd anchor names.
_DISPUTED = re.compile(rb"\x00|\xc2\x85|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf")
_ODD_ANCHOR = re.compile(rb"[&*][\w-]+[:?%@`]")


class Unusual(Exception):
    pass


def read(content: bytes, plain: Callable[[str], Any]) -> tuple[Any, Lines]:
    """`plain` gives the value of an unquoted scalar. It is the full reader's, since libyaml's are YAML 1.1."""
    try:
        reader = _Reader(yaml.CBaseLoader(content).get_event, functools.cache(plain))
        value = reader.document()
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        raise Unusual from None
    if _DISPUTED.search(content, 1) or (reader.anchors and _ODD_ANCHOR.search(content)):
        raise Unusual
    return value, reader.lines


class _Reader:
    def __init__(self, next_event: Callable[[], Any], plain: Callable[[str], Any]) -> None:
        self._next, self._plain = next_event, plain
        self.anchors: dict[str, Any] = {}
        self.lines: Lines = {}

    def document(self) -> Any:
        _, start = self._next(), self._next()
        if type(start) is not yaml.DocumentStartEvent or start.version or start.tags:
            raise Unusual
        value, _, end = self._value(self._next(), 0), self._next(), self._next()
        if type(end) is not yaml.StreamEndEvent or not isinstance(value, dict):
            raise Unusual
        return value

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self.anchors[event.anchor]
        if event.tag or depth > _MAX_DEPTH or event.anchor in self.anchors:
            raise Unusual
        if kind is yaml.ScalarEvent:
            value = event.value if event.style else self._plain(event.value)
        else:
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._list(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self.lines[id(items)] = {}
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            lines[len(items)] = event.start_mark.line
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[Any, Any]:
        members: dict[Any, Any] = {}
        lines = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            merges = type(event) is yaml.ScalarEvent and event.value == "<<" and not event.style
            key = _MERGE if merges else self._value(event, depth)
            if key in members:
                raise Unusual
            members[key], lines[key] = self._value(self._next(), depth), event.start_mark.line
        if _MERGE in members:
            bases, merged = members.pop(_MERGE), dict[Any, Any]()
            for base in reversed(bases) if isinstance(bases, list) else [bases]:
                merged = merged | base
            members = merged | members
        self.lines[id(members)] = lines
        return members
