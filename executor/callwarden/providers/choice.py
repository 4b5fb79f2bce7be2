"""tool_choice, in plain words or in any provider's spelling."""

from typing import Any, NamedTuple

from callwarden.providers.replies import Unusable, member, objects, parse

_REQUIRES = {"auto": False, "validated": False, "mode_unspecified": False, "required": True, "any": True}
_UNKNOWN = "tool_choice must be auto, none, required, a tool's name, or the JSON that the provider was sent."


class Choice(NamedTuple):
    names: frozenset[str] | None = None
    """The tools that the model may call, if not all."""
    required: bool = False
    single: bool = False

    @classmethod
    def of(cls, text: str) -> "Choice":
        try:
            given = parse(text) if text.lstrip().startswith(("{", "[", '"')) else text or "auto"
        except (Unusable, RecursionError):
            raise Unusable(_UNKNOWN) from None
        if not isinstance(given, str):
            return cls._spelled_out(given)
        if given.lower() in ("none", *_REQUIRES):
            return cls._spelled_out({"mode": given})
        return cls(_names([given]), required=True)

    @classmethod
    def _spelled_out(cls, given: Any) -> "Choice":
        given = member(given, "allowed_tools", "functionCallingConfig", "function_calling_config") or given
        allowed = member(given, "allowedFunctionNames", "allowed_function_names") or None
        mode = str(member(given, "mode", "type") or (allowed and "auto")).lower() if given else "auto"
        single = member(given, "disable_parallel_tool_use") is True
        if mode == "none" and member(given, "mode", "type"):
            return cls(frozenset())
        if mode in ("function", "tool"):
            return cls(_names([_name_in(given)]), True, single)
        if mode not in _REQUIRES:
            raise Unusable(_UNKNOWN)
        if (tools := member(given, "tools")) is not None:  # Without a name, it is one that the provider runs.
            allowed = [name for tool in objects(tools, "allowed tools") if (name := _name_in(tool))]
        return cls(None if allowed is None else _names(allowed), _REQUIRES[mode], single)


def _name_in(tool: Any) -> Any:
    return member(member(tool, "function") or tool, "name")


def _names(names: Any) -> frozenset[str]:
    if not isinstance(names, list) or not all(
        isinstance(name, str) and len(name) <= 256 and name.isprintable() for name in names
    ):
        raise Unusable(_UNKNOWN)
    return frozenset(names)
