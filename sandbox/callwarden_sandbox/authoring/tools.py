from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Rule = TypeVar("Rule", bound=Callable[..., object])


class Tool(Generic[P, R]):
    """A declared function. Calling it calls the function, so it can be unit-tested as it is."""

    def __init__(self, function: Callable[P, R], declaration: dict[str, Any]) -> None:
        self.function = function
        self.declaration = declaration
        self.rules: list[Callable[..., object]] = []

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def rule(self, function: Rule) -> Rule:
        """Adds a business rule: it takes any of the tool's parameters, and raises ToolError to refuse."""
        self.rules.append(function)
        return function


def tool(
    *,
    risk: Literal["read", "low", "high", "critical"],
    name: str | None = None,
    display_name: str | None = None,
    description: str | None = None,
    category: str | None = None,
    labels: Sequence[str] | None = None,
    roles: Sequence[str] | None = None,
    tenants: Sequence[str] | None = None,
    sources: Sequence[str] | None = None,
    egress: Sequence[str | Mapping[str, Any]] | None = None,
    secrets: Sequence[str] | None = None,
    limits: Mapping[str, float] | None = None,
    bind: Mapping[str, str] | None = None,
    sensitive: Sequence[str] | None = None,
    idempotent: bool | None = None,
    repeatable: bool | None = None,
    cache_seconds: float | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declares a function as a tool. Its schema comes from its type hints and docstring."""
    declaration = {key: value for key, value in locals().items() if value is not None}
    return lambda function: Tool(function, declaration)
