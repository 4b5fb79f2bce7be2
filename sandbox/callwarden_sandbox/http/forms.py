"""Names and values as a query, a form or a multipart body."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from callwarden_policy.errors import Fault, Invalid
from callwarden_sandbox.http.templates import Indexed, Spread, as_text, unfit

_BREAKS_A_QUOTED_NAME = re.compile(r'["\\\x00-\x1f\x7f]')


class Part(NamedTuple):
    name: str
    content: bytes
    media_type: str = ""
    file_name: str | None = None


def urlencoded(members: Any, declared: Collection[str]) -> str:
    """`declared` are the names that the tool's author places, which a spread object cannot take."""
    pairs: list[tuple[str, str]] = []
    for name, value in _object(members).items():
        if not isinstance(value, Spread):
            pairs += _pairs(name, value)
            continue
        taken = {_root(each) for each in declared if each != name}
        for key, member in value.items():
            if _root(key) in taken:
                raise unfit(name, f"cannot hold {key[:100]!r}, which is another parameter's name")
            pairs += _pairs(key, member)
    return urlencode(pairs, quote_via=quote)


def fields(members: Any) -> Iterator[Part]:
    for name, value in _object(members).items():
        if isinstance(value, Indexed):
            yield from (Part(key, text.encode()) for key, text in _pairs(name, value))
            continue
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                yield Part(name, as_text(item).encode(), "application/json" * isinstance(item, dict | list))


def multipart(parts: Iterable[Part]) -> tuple[str, bytes]:
    """The content type and the body."""
    boundary, pieces = os.urandom(16).hex(), []
    for part in parts:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(part.name)}"'
        if part.file_name is not None:
            head += f'; filename="{_quoted(part.file_name)}"'
        if part.media_type:
            head += f"\r\nContent-Type: {part.media_type}"
        pieces += [f"{head}\r\n\r\n".encode(), part.content, b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join([*pieces, f"--{boundary}--\r\n".encode()])


def _object(members: Any) -> dict[str, Any]:
    if not isinstance(members, dict):
        raise Invalid(Fault("invalid_value", "The form must be an object."))
    return members


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, member in value.items():
            if not key or "[" in key or "]" in key:
                raise unfit(name.partition("[")[0], "cannot hold a name that is empty or has a bracket in it")
            yield from _pairs(f"{name}[{key}]", member)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            indexed = isinstance(item, dict | list) or (name.endswith("]") and not name.endswith("[]"))
            yield from _pairs(f"{name.removesuffix('[]')}[{index}]" if indexed else name, item)
    elif value is not None:
        yield name, as_text(value)


def _root(name: str) -> str:
    """Servers variously ignore case and blanks, read `a[]` as `a`, and read `a.b` as `a_b`."""
    return re.sub(r"[\W_]", "", name.lstrip("[").partition("[")[0].partition("\0")[0]).casefold()


def _quoted(name: str) -> str:
    return _BREAKS_A_QUOTED_NAME.sub(lambda found: quote(found[0]), name)
