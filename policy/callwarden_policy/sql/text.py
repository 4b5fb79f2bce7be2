"""Names, quoting and splices in SQL text, and the guard's way of refusing it."""

import string
from collections.abc import Iterable
from typing import Literal, NamedTuple

from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest

type Dialect = Literal["duckdb", "postgres"]

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MAX_ACCEPTED = 50
_POSTGRES_NAME_BYTES = 63


class Edit(NamedTuple):
    """Replaces `text[start:end]`."""

    start: int
    end: int
    replacement: str


def splice(text: str, edits: Iterable[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


def fold(name: str) -> str:
    """Both engines ignore the case of ASCII letters only; `str.lower` would merge names they keep apart."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def name_key(name: str, dialect: Dialect, quoted: bool = True) -> str:
    """Equal for two names exactly when the engine takes them for the same one."""
    if dialect == "duckdb":
        return fold(name)
    return (name if quoted else fold(name)).encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")


def quote_name(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def refusal(code: str, message: str) -> Invalid:
    return Invalid(Fault(code, message, field="sql"))


def unknown(kind: Literal["table", "column", "type"], name: str, known: Iterable[str]) -> Invalid:
    """One answer for a name that is absent and one that is hidden, so `known` holds visible names only."""
    names = list(dict.fromkeys(known))
    suggestion = nearest(name, names)
    message = f"There is no {kind} {name[:200]!r}.{did_you_mean(suggestion)}"
    if fold(suggestion) == fold(name) and suggestion != fold(suggestion):
        message += " Put a name that has capitals in double quotes."
    return Invalid(Fault(f"unknown_{kind}", message, "sql", tuple(names[:_MAX_ACCEPTED]), suggestion))
