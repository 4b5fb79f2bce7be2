"""Replaces `:name` with the engine's placeholders, and lines up the values that the engine binds to them."""

from collections.abc import Callable
from typing import Any

from callwarden_policy.errors import Fault, Invalid, nearest
from callwarden_policy.sql.lexer import Lexed, Parameter
from callwarden_policy.sql.text import Edit, splice

MAX_LIST_LENGTH = 10_000

type Membership = Callable[[list[Any], bool, Callable[[Any], str]], str]
"""Given a list, whether the test is negated, and a function that binds a value: the text of `IN (...)`."""


def bind(lexed: Lexed, values: dict[str, Any], membership: Membership) -> tuple[str, list[tuple[str, Any]]]:
    """The text to run, and the name and value of `$1`, `$2` and so on."""
    _require(lexed, values)
    bound: list[tuple[str, Any]] = []

    def text_of(parameter: Parameter) -> str:
        def placeholder(value: Any) -> str:
            bound.append((parameter.name, value))
            return f"${len(bound)}"

        value = values[parameter.name]
        if parameter.use == "value":
            return placeholder(value)
        if parameter.use == "null_test":
            # PostgreSQL cannot infer a type from `:x IS NULL`, and only the nullness matters.
            return f"CAST({placeholder(None if value is None else True)} AS BOOLEAN)"
        return membership(_as_list(parameter.name, value), parameter.use == "not_in", placeholder)

    # Uses of one name share a placeholder, so that GROUP BY recognises an expression that holds it.
    texts: dict[tuple[str, str], str] = {}
    edits = []
    for parameter in lexed.parameters:
        key = (parameter.name, parameter.use)
        if key not in texts:
            texts[key] = text_of(parameter)
        edits.append(Edit(parameter.start, parameter.end, f" {texts[key]} "))
    return splice(lexed.text, edits), bound


def bad_value(reason: str) -> Invalid:
    return Invalid(Fault("invalid_parameter", f"A parameter cannot be bound: {reason[:300]}", "parameters"))


def _require(lexed: Lexed, values: dict[str, Any]) -> None:
    missing = dict.fromkeys(parameter.name for parameter in lexed.parameters if parameter.name not in values)
    if missing:
        raise Invalid(
            *(
                Fault(
                    "missing_parameter",
                    f"The query uses :{name}, which has no value. Add it to the parameters.",
                    f"parameters.{name}",
                    nearest=nearest(name, values),
                )
                for name in list(missing)[:20]
            )
        )


def _as_list(name: str, value: Any) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_LIST_LENGTH or any(isinstance(item, list | tuple | dict) for item in items):
        raise bad_value(f":{name} must be a flat list of at most {MAX_LIST_LENGTH:,} values.")
    return items
