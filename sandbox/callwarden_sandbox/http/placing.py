"""Places arguments in a request, so that each stays one value wherever it goes."""

import base64
import html
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote

from callwarden_policy.egress.rules import climbs
from callwarden_policy.errors import Fault, Invalid
from callwarden_sandbox.http import forms
from callwarden_sandbox.http.templates import (
    ABSENT,
    PLACEHOLDER,
    alone,
    as_json,
    filled,
    placeholders,
    styled,
    text_from,
    unfit,
)

MAX_HEAD = 24_000
"""Characters in the URL and the headers. Servers stop at about this many."""
BYTES = "application/octet-stream"
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")
_ALLOWED_IN_URLS = "/?:@!$&'()*+,;=%[]"
_ALLOWED_IN_COOKIES = "!#$&'()*/:<=>?@[]^`{|}"

type _Arguments = dict[str, Any]


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes


def build(spec: dict[str, Any], arguments: _Arguments) -> Request:
    """`spec` holds only the keys that the tool's author gave."""
    origin, path, query = split_url(spec["url"])
    url = origin + "/".join(_segment(segment, arguments) for segment in path.split("/"))
    queries = [_in_url(query, arguments)] if query else []
    if members := spec.get("query"):
        declared = [*members, *parse_qs(query, keep_blank_values=True)]
        queries.append(forms.urlencoded(filled(members, arguments), declared))
    if any(queries):
        url += f"?{'&'.join(filter(None, queries))}"

    headers = dict(_headers(spec, arguments))
    if len(url) + len(as_json(headers).encode()) > MAX_HEAD:
        message = f"The arguments make the URL and headers longer than {MAX_HEAD} characters. Send less."
        raise Invalid(Fault("arguments_too_large", message))
    media_type, body = _body(spec, arguments, headers.get("content-type", ""))
    if media_type:
        headers.setdefault("content-type", media_type)
    return Request(spec.get("method", "GET"), url, headers, body)


def split_url(url: str) -> tuple[str, str, str]:
    found = re.fullmatch(r"([^/]*//[^/?]*)([^?]*)\??(.*)", url, re.DOTALL)
    if not found:
        raise ValueError("the url must begin with https:// or http://")
    return found[1], found[2] or "/", found[3]


def _segment(template: str, arguments: _Arguments) -> str:
    """An empty or dotted value would reach the collection above, where a DELETE does far more."""
    segment = _in_url(template, arguments)
    for name, style in placeholders(template):
        text = styled(name, arguments[name], style)
        steps = text.split("/") if style == "slashes" else [text]
        if not all(step.strip(" /\\") for step in steps) or climbs(segment):
            raise unfit(name, "is part of a path, so no step of it can be empty, . or ..")
    return segment


def _in_url(template: str, arguments: _Arguments) -> str:
    pieces = iter(PLACEHOLDER.split(template))
    url = quote(next(pieces), _ALLOWED_IN_URLS)
    for literal, name, style, text in zip(pieces, pieces, pieces, pieces, strict=True):
        if literal:
            url += quote(literal)
        elif (value := arguments.get(name)) is None:
            raise unfit(name, "is part of the URL, so it needs a value")
        else:
            is_joined = style == "comma" if isinstance(value, dict) else isinstance(value, list)
            url += quote(styled(name, value, style), "/" if style == "slashes" else "," * is_joined)
        url += quote(text, _ALLOWED_IN_URLS)
    return url


def _headers(spec: dict[str, Any], arguments: _Arguments) -> Iterator[tuple[str, str]]:
    for header, template in spec.get("headers", {}).items():
        if (value := text_from(template, arguments)) is not ABSENT:
            for name, style in placeholders(template):
                if _CONTROL.search(styled(name, arguments[name], style)):
                    raise unfit(name, "must be one line without control characters")
            yield header.lower(), value
    cookies = [
        f"{cookie}={value}"
        for cookie, template in spec.get("cookies", {}).items()
        if (value := text_from(template, arguments, lambda text: quote(text, _ALLOWED_IN_COOKIES)))
        is not ABSENT
    ]
    if cookies:
        yield "cookie", "; ".join(cookies)


def _body(spec: dict[str, Any], arguments: _Arguments, stated: str) -> tuple[str, bytes]:
    if "json" in spec and (value := filled(spec["json"], arguments)) is not ABSENT:
        return "application/json", as_json(value).encode()
    if "form" in spec and (value := filled(spec["form"], arguments)) is not ABSENT:
        return "application/x-www-form-urlencoded", forms.urlencoded(value, spec["form"]).encode()
    if "multipart" in spec or "files" in spec:
        value = filled(spec.get("multipart", {}), arguments)
        return forms.multipart([*forms.fields({} if value is ABSENT else value), *_files(spec, arguments)])
    if (content := _content(spec, arguments, stated)) is not None:
        return "text/plain; charset=utf-8" if "text" in spec else BYTES, content
    return "", b""


def _files(spec: dict[str, Any], arguments: _Arguments) -> Iterator[forms.Part]:
    for field, file in spec.get("files", {}).items():
        media_type = file.get("type", "text/plain; charset=utf-8" if "text" in file else BYTES)
        if (content := _content(file, arguments, media_type)) is not None:
            name = text_from(file.get("name", ""), arguments, lambda text: text.replace("/", "%2F"))
            yield forms.Part(field, content, media_type, field if name in (ABSENT, "") else name)


def _content(holder: dict[str, Any], arguments: _Arguments, media_type: str) -> bytes | None:
    template = holder.get("text", holder.get("base64"))
    if template is None:
        return None
    is_markup = re.search("xml|html", media_type, re.IGNORECASE) and not alone(template)
    if (text := text_from(template, arguments, html.escape if is_markup else str)) is ABSENT:
        return None
    if "text" in holder:
        return str.encode(text)
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise unfit(next(placeholders(template))[0], "must be base64") from None
