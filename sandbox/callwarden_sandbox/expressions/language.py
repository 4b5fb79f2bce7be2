"""One CEL expression, through the official C++ implementation."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from callwarden_policy.errors import did_you_mean, nearest
from callwarden_sandbox.expressions import functions
from callwarden_sandbox.expressions.names import OF_CEL
from callwarden_sandbox.expressions.trees import Tree

MAX_LENGTH = 2000

_PATH = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[\d{1,9}\])*", re.ASCII)
_UNDECLARED = re.compile(r"undeclared reference to '([^']*)'")
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")
_ADVICE = {
    "Iteration budget exceeded": "Macros such as map and filter take fewer than 10,000 turns in one expression. "
    "Use column() and sum(), or let a tool filter.",
    "Key not found": "has(x.name) tells whether a field is there.",
    "No matching overloads": "A value has the wrong type, or is null. string(), int() and double() convert.",
    "SELECT to non-message": "A field was taken from a value that is null, or not an object.",
}
_FUNCTIONS = (
    "size, has, map, filter, exists, all, string, int, double, records(table), column(table, name), "
    "sum(list), avg(list), min(list), max(list) and round(x, digits)"
)


class Wrong(Exception):
    """Says what is wrong with an expression or its value."""


def _environment(names: frozenset[str], added: list[Any]) -> Any:
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN), extensions=extensions, functions=added)


@functools.cache
def _parser() -> Any:
    return _environment(frozenset(), [])


class Expression:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise Wrong(
                f"An expression may have {MAX_LENGTH} characters. Split it with steps that have a value."
            )
        self._text, self._is_path = text, bool(_PATH.fullmatch(text))
        try:
            self._tree = Tree(_parser().compile(text, disable_check=True).serialize())
        except RuntimeError as error:
            raise Wrong(f"This is not CEL: {_STATUS.sub('', str(error).splitlines()[0])}.") from None
        self.uses = {(name, field) for name, field in self._tree.free_names() if name not in OF_CEL}
        self._names = frozenset(name for name, _ in self.uses)

    def check(self) -> None:
        """Outputs have no static types, so only the checker's word on unknown functions is taken."""
        if self._is_path:
            return
        try:
            _environment(self._names, functions.named()).compile(self._text)
        except RuntimeError as error:
            if unknown := _UNDECLARED.findall(str(error)):
                raise Wrong(
                    f"There is no function {unknown[-1]!r} of this form. There are {_FUNCTIONS}."
                ) from None

    def value(self, values: Mapping[str, Any]) -> Any:
        if missing := self._names - values.keys():
            raise Wrong(f"{min(missing)} has no value here.")
        if self._is_path and self._names:
            return self._followed(values)
        data = {name: values[name] for name in self._names}
        if _holds_nul(data):
            raise Wrong(
                "CEL would cut a text at its NUL character. Only a plain path, such as a.b, takes one."
            )
        try:
            result = self._program.eval(data=data)
            value = result.plain_value()
        except (RuntimeError, SystemError) as error:
            if "Unimplemented type" in f"{error} {error.__cause__}":
                raise Wrong("The value is optional. End it with .orValue(...).") from None
            raise Wrong(_explained(str(error))) from None
        if result.type() == cel.Type.ERROR:
            raise Wrong(_explained(value))
        return value

    @functools.cached_property
    def _program(self) -> Any:
        environment = _environment(self._names, functions.named() + functions.arithmetic())
        return environment.deserialize(self._tree.renamed("_/_", functions.DIVIDE))

    def _followed(self, values: Any) -> Any:
        """Without CEL, a path keeps integers of any size and the order of members, and converts nothing."""
        for part in re.finditer(r"\[(\d+)\]|\.?(\w+)", self._text):
            so_far, index, name = self._text[: part.start()], part[1], part[2]
            if name and isinstance(values, dict):
                if name not in values:
                    hint = " For its rows by name, use records()." if functions.is_table(values) else ""
                    close = did_you_mean(nearest(name, values)) or hint
                    raise Wrong(f"{so_far} has no field {name!r}, but {list(values)[:30]}.{close}")
                values = values[name]
            elif index and isinstance(values, list):
                if int(index) >= len(values):
                    raise Wrong(f"{so_far} has {len(values)} items, so there is no [{index}].")
                values = values[int(index)]
            else:
                raise Wrong(f"{so_far} is {kind_of(values)}, so it has no {part[0]}.")
        return values


def kind_of(value: Any) -> str:
    kinds = {dict: "an object", list: "a list", str: "a text", bool: "a boolean", type(None): "null"}
    return kinds.get(type(value), "a number")


def _holds_nul(value: Any) -> bool:
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            if "\0" in each:
                return True
        elif isinstance(each, dict | list):
            waiting += [*each, *each.values()] if isinstance(each, dict) else each
    return False


def _explained(message: str) -> str:
    advice = "".join(f" {text}" for cause, text in _ADVICE.items() if cause in message)
    return f"{_STATUS.sub('', message)[:500].rstrip('.')}.{advice}"
