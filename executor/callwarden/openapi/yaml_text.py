"""Writes JSON values as compact YAML. Text reads back as text in YAML 1.1 and 1.2, and hides nothing."""

import re
from collections.abc import Iterator
from typing import Any

_WIDTH = 120
_PLAIN = re.compile(r"[A-Za-z_$][A-Za-z0-9_ ./()'$-]*(?<! )")
_WORDS = frozenset(("true", "false", "null", "yes", "no", "on", "off", "y", "n"))
_NOT_ASCII = re.compile(r'[^ -~]|["\\]')


def written(value: dict[str, Any] | list[Any], indent: int = 0) -> str:
    return "".join(f"{line}\n" for line in _lines(value, " " * indent))


def _lines(value: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    members = (
        [(f"{scalar(key)}:", each) for key, each in value.items()]
        if isinstance(value, dict)
        else [("-", each) for each in value]
    )
    for head, each in members:
        if not each or not isinstance(each, dict | list) or _fits(each, _WIDTH - len(indent + head) - 1):
            yield f"{indent}{head} {_flow(each)}"
        elif head == "-":
            first, *rest = _lines(each, indent + "  ")
            yield from (f"{indent}- {first.lstrip()}", *rest)
        else:
            yield from (f"{indent}{head}", *_lines(each, indent + "  "))


def _fits(value: dict[str, Any] | list[Any], room: int) -> bool:
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        return True
    return len(str(value)) < room * 2 and len(_flow(value)) <= room


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{scalar(key)}: {_flow(each)}' for key, each in value.items())}}}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else scalar(value)


def scalar(value: str | float | None) -> str:
    if not isinstance(value, str):
        return "null" if value is None else re.sub(r"^(-?\d+)e", r"\1.0e", str(value).lower())
    if _PLAIN.fullmatch(value) and value.lower() not in _WORDS:
        return value
    return f'"{_NOT_ASCII.sub(_escaped, value)}"'


def _escaped(found: re.Match[str]) -> str:
    character, number = found[0], ord(found[0])
    if character in '"\\':
        return f"\\{character}"
    is_selector = 0xFE00 <= number <= 0xFE0F or number >= 0xE0000  # These can carry text that nobody sees.
    if character.isprintable() and not is_selector:
        return character
    return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"
