"""Who sends an MCP request, and what they say about it besides the tool and its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from callwarden.fronts.messages import Malformed, budget, check_names
from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.origin import NO_ORIGIN, Origin
from callwarden.pipeline.progress import Progress
from callwarden_policy.errors import did_you_mean, nearest

META_PREFIX = "callwarden/"
_OF_REQUEST = ("idempotency_key", "run_id", "tool_call_id")
_OF_ORIGIN = tuple(field.name for field in fields(Origin))
_OPTIONS = frozenset({"end_user", "max_output_bytes", "notify", "plans", *_OF_REQUEST, *_OF_ORIGIN})


@dataclass
class Asking:
    authorization: str
    caller: Caller
    options: dict[str, str]
    search: bool
    version: str
    """The revision that the transport names, if any."""
    headers: Mapping[str, str] | None = None
    """None unless it came by HTTP."""
    arguments: str = ""
    """Those of a tools/call, as they were written."""
    structured: bytes = b""
    """Its structuredContent, which goes round the SDK: that would walk all of it, and round long numbers."""
    progress: Progress | None = None
    """The tool's latest report."""

    def take_progress(self, _: Call, progress: Progress) -> None:
        self.progress = progress

    def output_bytes(self, default: int) -> int:
        given = self.options.get("max_output_bytes", "0")
        if not given.isdecimal():
            raise Malformed("max_output_bytes must be a whole number.")
        return budget(int(given) or default)

    def request(self, tool: str, default_output_bytes: int) -> Request:
        origin = {name: self.options[name] for name in _OF_ORIGIN if name in self.options}
        request = Request(tool, self.arguments, published=True)
        request.max_output_bytes = self.output_bytes(default_output_bytes)
        request.origin = Origin(**origin) if origin else NO_ORIGIN
        for name in _OF_REQUEST:
            setattr(request, name, self.options.get(name, ""))
        return request


def checked(options: Mapping[str, Any]) -> dict[str, str]:
    """An unknown name is refused: a misspelt end user or key must not pass as none."""
    for name, value in options.items():
        if name not in _OPTIONS:
            raise Malformed(f"{name[:50]!r} is not an option.{did_you_mean(nearest(name[:50], _OPTIONS))}")
        if type(value) not in (str, int):
            raise Malformed(f"{name} must be a string or a whole number.")
    if options.get("end_user") == "":
        raise Malformed("end_user must not be empty.")
    texts = {name: str(value) for name, value in options.items() if value != ""}
    check_names(**texts)
    return texts


def options_in_meta(meta: Mapping[str, Any]) -> dict[str, str]:
    return checked(
        {
            name.removeprefix(META_PREFIX): value
            for name, value in meta.items()
            if name.startswith(META_PREFIX) or (name == "traceparent" and value)
        }
    )
