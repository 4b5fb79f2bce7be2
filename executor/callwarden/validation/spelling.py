"""Reads JSON as models misspell it. No bracket, quote or value is ever added, so a cut-off text stays refused."""

import re
from typing import Any

from callwarden.validation.parsing import as_arguments, check_size, parse
from callwarden_policy.errors import Fault, Invalid

REPAIRED_JSON = "repaired_json"
_MAX_TOKENS = 50_000
"""What comes after so many is read strictly, which bounds the time."""

_FENCE = re.compile(r"```(?:json5?|javascript|js|python)?+(.*)```", re.DOTALL | re.IGNORECASE)
# Each token is consumed whole, even if it never ends, so that no character is looked at twice.
_TOKEN = re.compile(
    r"""
      "(?:[^"\\]++|\\.)*+"?
    | '(?P<quoted>(?:[^'\\]++|\\.)*+)(?P<closed>'?)
    | [\[{]\s*+,
    | (?P<comma>,)(?=\s*+[\]}])
    | (?P<word>[^\W\d]\w*+)(?P<colon>\s*+:)?
    """,
    re.DOTALL | re.VERBOSE,
)
_LITERALS = {"True": "true", "False": "false", "None": "null"}


def read_arguments(text: str) -> tuple[dict[str, Any], tuple[Fault, ...]]:
    """The arguments, and the repair of their text if it needed one."""
    check_size(text)
    value, slips = read(text)
    if isinstance(value, str):
        value, inner = read(value)
        slips = list(dict.fromkeys([*slips, "quotes around the whole object", *inner]))
    if not slips:
        return as_arguments(value), ()
    message = f"The arguments were read as a JSON object despite: {', '.join(slips)}."
    return as_arguments(value), (Fault(REPAIRED_JSON, message),)


def read(text: str) -> tuple[Any, list[str]]:
    """A JSON value, and the kinds of slip that were passed over."""
    try:
        return parse(text), []
    except Invalid as error:
        if error.code != "invalid_json":
            raise
        refusal = error
    respelt, slips = _respelt(text)
    try:
        value = parse(respelt, line_breaks=True)
    except Invalid as error:
        # A position in the respelt text would mean nothing to the model.
        raise (refusal if error.code == "invalid_json" else error) from None
    return value, slips or ["unescaped control characters"]


def _respelt(text: str) -> tuple[str, list[str]]:
    slips: dict[str, None] = {}

    def note(slip: str, replacement: str) -> str:
        slips[slip] = None
        return replacement

    def respell(token: re.Match[str]) -> str:
        if token["comma"]:
            return note("a trailing comma", "")
        if token["quoted"] is not None:
            body = token["quoted"].replace("\\\\", "\\u005c").replace("\\'", "'").replace('\\"', '"')
            return note("single quotes", '"' + body.replace('"', '\\"') + ('"' if token["closed"] else ""))
        if token["word"] in _LITERALS:
            return note("Python's literals", _LITERALS[token["word"]] + (token["colon"] or ""))
        if token["colon"]:
            return note("unquoted names", f'"{token["word"]}":')
        return token[0]

    if text.startswith("\ufeff"):
        text = note("a byte order mark", text[1:])
    if fenced := _FENCE.fullmatch(text.strip()):
        text = note("a code fence", fenced[1])
    return _TOKEN.sub(respell, text, _MAX_TOKENS), list(slips)
