"""JSON with ${expressions} in its texts. Only a plan's own texts are read for them, never a value."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from callwarden_sandbox.expressions.language import Expression, Wrong

_OPENING = re.compile(r"\$?\$\{")
_TOKEN = re.compile(
    r"""(?<!\w)[rR](?:"[^"]*+"|'[^']*+')|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[{}]""", re.DOTALL
)


class WrongAt(Exception):
    def __init__(self, field: str, message: str) -> None:
        self.field, self.message = field, message


@functools.lru_cache(256)
def parts_of(text: str) -> tuple[str | Expression, ...]:
    parts = [part for part in _split(text) if part]
    written = [part for part in parts if isinstance(part, Expression) or part.strip()]
    # A YAML block ends with a line break, which must not turn its value into a text.
    is_alone = len(written) == 1 and isinstance(written[0], Expression) and text.strip("\n")[:1] == "$"
    return tuple(written if is_alone and text.rstrip("\n").endswith("}") else parts)


def _split(text: str) -> Iterator[str | Expression]:
    position = 0
    while opening := _OPENING.search(text, position):
        yield text[position : opening.start()]
        if opening[0] == "$${":
            yield "${"
            position = opening.end()
        else:
            position = _end(text, opening.end())
            yield Expression(text[opening.end() : position - 1].strip())
    yield text[position:]


def _end(text: str, start: int) -> int:
    depth = 1
    for token in _TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    raise Wrong("A ${ is never closed. For these characters themselves, write $${.")


def filled(template: Any, values: Mapping[str, Any], field: str) -> Any:
    if isinstance(template, dict):
        return {name: filled(each, values, f"{field}.{name}") for name, each in template.items()}
    if isinstance(template, list):
        return [filled(each, values, f"{field}[{index}]") for index, each in enumerate(template)]
    if not (isinstance(template, str) and "${" in template):
        return template
    try:
        found = [part if isinstance(part, str) else part.value(values) for part in parts_of(template)]
        if len(found) == 1:
            as_json(found[0])
            return found[0]
        return "".join(map(_as_text, found))
    except Wrong as error:
        raise WrongAt(field, str(error)) from None


def as_json(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=_plain)
    except ValueError:
        raise Wrong("The value is a number that is not finite.") from None


def _plain(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    raise Wrong("The value has no JSON form. Convert it with string().")


def _as_text(value: Any) -> str:
    return (
        value if isinstance(value, str) else _plain(value) if isinstance(value, datetime) else as_json(value)
    )
