"""Turns a server's result into the tool's output, its files, or an error."""

from __future__ import annotations

import base64
import contextlib
import json
import mimetypes
import re
from typing import Any

from callwarden_sandbox.inside import worker

_QUOTED = 1500
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)


def quoted(text: str) -> str:
    return text[:_QUOTED].encode(errors="replace").decode()


def encoded(value: Any) -> bytes:
    """JavaScript servers cut text in the middle of a character, which UTF-8 cannot carry."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="replace")


def output_of(result: dict[str, Any]) -> bytes:
    try:
        return _output_of(result.get("content") or [], result.get("structuredContent"), result.get("isError"))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        message = f"The tool ran, but its result is malformed ({type(error).__name__}: {error!s:.200})."
        raise worker.failure("invalid_output", f"{message} Tell the operator.") from None


def _output_of(blocks: list[dict[str, Any]], structured: Any, failed: Any) -> bytes:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if failed:
        said = [*texts, *([encoded(structured).decode()] if _adds_to(structured, texts) else [])]
        raise worker.failure("tool_error", "\n".join(said) or "The tool failed without saying why.")
    if structured is None and len(texts) == len(blocks):
        text = "\n".join(texts)
        with contextlib.suppress(ValueError):
            if isinstance(value := _json_in(text), (dict, list)):
                encoded(value)
                return text.encode(errors="replace")  # As it came, so that no number is rounded.
        return encoded(text)
    content = [_kept(block, number) for number, block in enumerate(blocks, 1)]
    if structured is None:
        return encoded({"content": content})
    repeats = _spellings(structured)
    rest = [
        block
        for block in content
        if "file" not in block and not (block["type"] == "text" and _repeats(block["text"], repeats))
    ]
    if rest:  # The output must fit the tool's schema, so whatever else was said goes beside it.
        _saved("content.json", "application/json", encoded(rest))
    return encoded(structured)


def _adds_to(structured: Any, texts: list[str]) -> bool:
    return structured is not None and not any(_repeats(text, _spellings(structured)) for text in texts)


def _spellings(structured: Any) -> set[str]:
    """Servers repeat structured content as text: whole, or unwrapped from its one key, or item by item."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    if isinstance(values[-1], list):
        values += values[-1]
    return {json.dumps(value, sort_keys=True) for value in values}


def _repeats(text: str, spellings: set[str]) -> bool:
    return json.dumps(text) in spellings or json.dumps(_json_in(text), sort_keys=True) in spellings


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _kept(block: dict[str, Any], number: int) -> dict[str, Any]:
    """Bytes become a file of the call. A link stays text: it is never followed."""
    kind = block["type"]
    fields = {**block["resource"]} if kind == "resource" else {**block}
    data = fields.pop("blob" if kind == "resource" else "data", None)
    kept = {"type": kind} | {
        key: fields[key] for key in fields if key not in ("_meta", "annotations", "icons")
    }
    if data is None:
        return kept
    found = _MEDIA_TYPE.match(str(fields.get("mimeType")))
    media_type = found[0] if found else "application/octet-stream"
    name = f"{kind if kind in ('image', 'audio') else 'file'}-{number}"
    content = base64.b64decode("".join(data.split()), validate=True)
    return kept | {"file": _saved(name + (mimetypes.guess_extension(media_type) or ""), media_type, content)}


def _saved(name: str, media_type: str, content: bytes) -> Any:
    return worker.ask_host({"ask": "save_file", "name": name, "media_type": media_type}, content)
