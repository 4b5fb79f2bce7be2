"""A tool's parameters: those that the model gives, those bound to the caller, and those kept secret."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from callwarden.identity.caller import Caller
from callwarden.validation.repair import repair
from callwarden.validation.schema import Schema
from callwarden.validation.shapes import holds_secret, types_of
from callwarden.validation.spelling import read_arguments
from callwarden_policy.errors import Denied, Fault, Invalid, did_you_mean, nearest


class _Passed(dict[str, Any]):
    """Arguments that `read` found valid, which saves `validate` from judging them again."""


class Parameters:
    def __init__(self, document: dict[str, Any], bind: Mapping[str, str], sensitive: Sequence[str]) -> None:
        self.whole = Schema(document)
        if document.get("type") != "object":
            raise ValueError("parameters must have type: object")
        self.known: dict[str, Any] = document.get("properties", {})
        for name in (*bind, *sensitive):
            if name not in self.known:
                raise ValueError(f"{name!r} is not a parameter.{did_you_mean(nearest(name, self.known))}")
        self._bind = bind
        self.sensitive = {
            *sensitive,
            *(name for name, shape in self.known.items() if holds_secret(document, shape)),
        }
        self.has_secrets = bool(self.sensitive) or holds_secret(document, document)
        self.shown = self.whole
        if bind:
            required = [name for name in document.get("required", ()) if name not in bind]
            self.shown = Schema(document | {"properties": self.unbound(self.known), "required": required})

    def read(self, text: str) -> tuple[dict[str, Any], dict[str, Any], tuple[Fault, ...]]:
        """The arguments as sent, as repaired, and the repairs."""
        sent, respelt = read_arguments(text)
        if self._bind.keys().isdisjoint(sent) and self.shown.is_valid(sent):
            return sent, _Passed(sent), respelt
        repaired, repairs = repair(self.shown, self.unbound(sent))
        return sent, repaired | {name: sent[name] for name in self._bind if name in sent}, respelt + repairs

    def validate(self, given: dict[str, Any], caller: Caller) -> dict[str, Any]:
        if not isinstance(given, _Passed) and (faults := self.faults(given)):
            raise Invalid(*faults)
        if self._bind:
            given = given | {name: self._identity(caller, name) for name in self._bind}
            if self.whole.faults(given):
                raise Denied(Fault("identity_unfit", "This tool cannot act for this caller. Tell the user."))
        return self.whole.complete(given)

    def unbound(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in self._bind}

    def redact(self, arguments: dict[str, Any], digest: Callable[[Any], Any]) -> dict[str, Any]:
        """A name that is not a parameter may be a misspelling of a sensitive one, so it is hidden too."""
        if not self.has_secrets:
            return arguments
        return {
            name: digest(value) if name in self.sensitive or name not in self.known else value
            for name, value in arguments.items()
        }

    def faults(self, given: dict[str, Any]) -> list[Fault]:
        chosen = [name for name in self._bind if name in given]
        return [
            Fault("bound_field", f"{name} is set from who is calling. Leave it out.", name) for name in chosen
        ] + self.shown.faults(self.unbound(given))

    def _identity(self, caller: Caller, name: str) -> Any:
        origin, _, attribute = self._bind[name].partition(".")
        value = caller.attributes.get(attribute) if attribute else caller.facts[origin]
        if value is None:
            message = f"This tool needs the caller's {self._bind[name]}, and there is none. Tell the user."
            raise Denied(Fault("identity_missing", message))
        wants_integer = types_of(self.whole.document, self.known[name]) - {"null"} == {"integer"}
        if wants_integer and isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]{0,30}", value):
            return int(value)
        return value
