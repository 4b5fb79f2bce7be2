"""The files in tools/, as this module's submodules.

Under that name a file may be called email.py without hiding, or being hidden by, a library. It can
import its neighbours relatively, and a process that multiprocessing spawns can find it again.
"""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

from callwarden_sandbox.authoring.tools import Tool
from callwarden_sandbox.inside.worker import CODE

__path__ = [CODE]


@functools.cache
def import_file(name: str) -> types.ModuleType:
    """Loads by path, so that a folder of the same name does not come first."""
    module = types.ModuleType(f"{__name__}.{name}")
    module.__file__, module.__package__ = f"{CODE}/{name}.py", __name__
    sys.modules[module.__name__] = module
    with open(module.__file__, "rb") as source:
        code = compile(source.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def tools_of(module: types.ModuleType) -> dict[str, Tool[..., Any]]:
    """Each tool once, under its first name. One that was imported belongs to the file it came from."""
    seen, found = tools_elsewhere(module), {}
    for name, value in vars(module).items():
        if isinstance(value, Tool) and value not in seen:
            seen.add(value)
            found[name] = value
    return found


def tools_elsewhere(module: types.ModuleType) -> set[Tool[..., Any]]:
    return {
        value
        for other in list(sys.modules.values())
        if other is not module and str(getattr(other, "__dict__", {}).get("__file__")).startswith(CODE)
        for value in vars(other).values()
        if isinstance(value, Tool)
    }
