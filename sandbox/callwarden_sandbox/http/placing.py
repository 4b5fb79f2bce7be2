"""Places arguments in a request, so that each stays one value wherever it goes."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from callwarden_policy.egress.rules import climbs
from callwarden_policy.errors import Fault, Invalid

PLACEHOLDER = re.compile(r"\{\{([\w.-]+)\}\}|\{([\w.-]+)\}")
"""`{name}` is an argument. `{{name}}` is the text `{name}`; other braces are just text."""
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")
_ALLOWED_IN_URLS = "/?:@!$&'()*+,;=%[]"
_ABSENT: Any = object()


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes


def names_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from (found[2] for found in PLACEHOLDER.finditer(template) if found[2])
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from names_in(each)


def build(spec: dict[str, Any], arguments: dict[str, Any]) -> Request:
    origin, path, query = split_url(spec["url"])
    separators = spec["separators"]
    queries = (_in_url(query, arguments), _encoded(_filled(spec["query"], arguments), separators))
    path = "/".join(_segment(segment, arguments) for segment in path.split("/"))
    url = origin + path + (f"?{'&'.join(filter(None, queries))}" if any(queries) else "")

    headers, body = {}, b""
    if spec["text"] is not None and (text := _filled(spec["text"], arguments)) is not _ABSENT:
        headers["content-type"], body = "text/plain; charset=utf-8", _text(text).encode()
    if spec["form"] is not None and (form := _filled(spec["form"], arguments)) is not _ABSENT:
        headers["content-type"], body = (
            "application/x-www-form-urlencoded",
            _encoded(form, separators).encode(),
        )
    if spec["json"] is not None and (value := _filled(spec["json"], arguments)) is not _ABSENT:
        headers["content-type"], body = "application/json", json.dumps(value, ensure_ascii=False).encode()
    for name, template in spec["headers"].items():
        if (value := _filled(template, arguments)) not in (_ABSENT, None):
            headers[name.lower()] = _text(value)
            for argument in names_in(template):
                if _CONTROL.search(_text(arguments[argument])):
                    raise _unfit(argument, "must be one line without control characters")
    return Request(spec["method"], url, headers, body)


def split_url(url: str) -> tuple[str, str, str]:
    found = re.fullmatch(r"([^/]*//[^/?]*)([^?]*)\??(.*)", url, re.DOTALL)
    if not found:
        raise ValueError("the url must begin with https:// or http://")
    return found[1], found[2] or "/", found[3]


def _segment(template: str, arguments: dict[str, Any]) -> str:
    """An empty or dotted value would reach the collection above, where a DELETE does far more."""
    segment = _in_url(template, arguments)
    for name in names_in(template):
        if arguments[name] is None or not _text(arguments[name]).strip(" /\\") or climbs(segment):
            raise _unfit(name, "is part of a path, so it cannot be empty or hold . or .. as a step")
    return segment


def _in_url(template: str, arguments: dict[str, Any]) -> str:
    pieces = iter(PLACEHOLDER.split(template))
    url = quote(next(pieces), _ALLOWED_IN_URLS)
    for literal, name, text in zip(pieces, pieces, pieces, strict=True):
        value = f"{{{literal}}}" if literal else arguments[name]
        url += ",".join(quote(_text(each), "") for each in (value if isinstance(value, list) else [value]))
        url += quote(text, _ALLOWED_IN_URLS)
    return url


def _filled(template: Any, arguments: dict[str, Any]) -> Any:
    """A placeholder that stands alone keeps its type. What needs an argument that was left out is left out."""
    if isinstance(template, list):
        return [value for each in template if (value := _filled(each, arguments)) is not _ABSENT]
    if isinstance(template, dict):
        members = ((name, _filled(each, arguments)) for name, each in template.items())
        return {name: value for name, value in members if value is not _ABSENT}
    if not isinstance(template, str):
        return template
    if (whole := PLACEHOLDER.fullmatch(template)) and whole[2]:
        return arguments.get(whole[2], _ABSENT)
    if any(arguments.get(name) is None for name in names_in(template)):
        return _ABSENT
    return PLACEHOLDER.sub(
        lambda found: f"{{{found[1]}}}" if found[1] else _text(arguments[found[2]]), template
    )


def _encoded(members: Any, separators: dict[str, str]) -> str:
    if not isinstance(members, dict):
        raise Invalid(Fault("invalid_value", "The form must be an object."))
    return urlencode(
        [pair for name, value in members.items() for pair in _pairs(name, value, separators)], quote_via=quote
    )


def _pairs(name: str, value: Any, separators: dict[str, str]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _pairs(
                f"{name}[{quote(key, '') if '[' in key or ']' in key else key}]", member, separators
            )
    elif isinstance(value, list) and value and name in separators:
        yield name, separators[name].join(map(_text, value))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            indexed = isinstance(item, dict | list) or (name.endswith("]") and not name.endswith("[]"))
            yield from _pairs(f"{name.removesuffix('[]')}[{index}]" if indexed else name, item, separators)
    elif value is not None:
        yield name, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _unfit(name: str, why: str) -> Invalid:
    return Invalid(Fault("invalid_value", f"{name} {why}.", name))
