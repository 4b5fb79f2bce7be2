"""What the service knows of an analytics tool. It imports this, so nothing heavy belongs here.

A subpackage adds tools by listing them as `TOOLS` in its `declarations.py`.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import callwarden_analytics


@dataclass(frozen=True)
class Spec:
    name: str
    description: str
    parameters: dict[str, Any]
    module: str
    """Imported only in the jail. Its `run(ctx, arguments)` gives the output.

    Its `prepare(ctx, arguments)` gives the arguments that policy, approver, cache, audit and `run` see, and must
    give the same again when handed its own result. Without one, `tooling.arguments.resolve` does that.
    """
    category: str
    """`query` is cached for 5 minutes, `analysis` for 30, any other not at all."""
    display_name: str = ""
    risk: Literal["read", "low", "high", "critical"] = "read"
    limits: Mapping[str, float] = field(default_factory=dict)
    template: str = "query"
    """Tools that name the same one share a template, which imports all their modules. None may start a thread."""
    needs: tuple[str, ...] = ()
    """Top-level modules that `extra` installs."""
    extra: str = ""
    prepares: bool = True
    """False for a tool with no names or periods to resolve, which saves a trip to the jail."""
    keeps_worker: bool = True
    """Whether a worker may serve the same caller again."""


@cache
def specs() -> tuple[Spec, ...]:
    packages = pkgutil.iter_modules(callwarden_analytics.__path__, "callwarden_analytics.")
    names = [f"{package.name}.declarations" for package in packages if package.ispkg]
    return tuple(
        spec
        for name in names
        if importlib.util.find_spec(name)
        for spec in importlib.import_module(name).TOOLS
    )
