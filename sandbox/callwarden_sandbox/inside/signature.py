"""How JSON arguments become the arguments of a Python function."""

from __future__ import annotations

import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from callwarden_sandbox.authoring.context import Context

if typing.TYPE_CHECKING:
    from pydantic import TypeAdapter

_JSON_TYPES = (str, int, float, bool, list, dict, type(None), Any)


def original(function: Callable[..., Any]) -> Any:
    """The function under its decorators. `inspect.unwrap` does this too, but is slow to import."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def is_context(hint: Any) -> bool:
    """Also for `Context | None`, and for a hint that is still text."""
    if isinstance(hint, str):
        return "Context" in re.findall(r"\w+", hint)
    return hint is Context or hint == Context | None


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, written = function, original(function)
        self.hints = typing.get_type_hints(written, include_extras=True)
        self.returns = self.hints.pop("return", Any)
        self.context = next((name for name, hint in self.hints.items() if is_context(hint)), None)
        self.hints.pop(self.context or "", None)
        defaults = [*(written.__defaults__ or ()), *(written.__kwdefaults__ or {}).values()]
        self.plain = all(map(_is_json, self.hints.values())) and all(type(d) in _JSON_TYPES for d in defaults)
        self._converter = None if self.plain else self.adapter()
        self.keys = _keys(self._converter.core_schema) if self._converter else {n: n for n in self.hints}
        """Each parameter's name in JSON, which differs if it has an alias."""

    def convert(self, arguments: bytes) -> dict[str, Any]:
        """The host has checked `arguments` against the schema, so JSON types need no second look."""
        if self._converter:
            return self._converter.validate_json(arguments)
        converted: dict[str, Any] = json.loads(arguments.decode())
        return converted

    def adapter(self) -> TypeAdapter[dict[str, Any]]:
        """Validates the parameters that the model fills in, and gives them back by name."""
        import inspect

        from pydantic import TypeAdapter

        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        parameters = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(
                    f"the parameter {name!r} must be one that can be passed by name. "
                    "If it is a decorator's, give that decorator functools.wraps"
                )
            if name != self.context:
                if name not in self.hints:
                    raise TypeError(f"the parameter {name!r} needs a type hint")
                parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=self.hints[name]))
        collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = self.hints
        return TypeAdapter(collect)  # type: ignore[arg-type]


def _keys(schema: Any) -> dict[str, str]:
    arguments = schema.get("schema", schema)["arguments_schema"]["arguments_schema"]
    aliases = {each["name"]: each.get("alias") for each in arguments}
    return {name: alias if isinstance(alias, str) else name for name, alias in aliases.items()}


def _is_json(hint: Any) -> bool:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return all(type(member) in _JSON_TYPES for member in members)
    if origin is dict:
        return not members or (members[0] is str and _is_json(members[1]))
    if origin in (list, typing.Union, types.UnionType):
        return all(map(_is_json, members))
    return any(hint is kind for kind in _JSON_TYPES)
