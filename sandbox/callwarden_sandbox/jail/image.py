"""What a jail is made of: an interpreter, a runner and the files that it may see."""

import os
import re
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from callwarden_policy.errors import SetupError

_OLDEST_MINOR = 10


class Mount(NamedTuple):
    source: str
    target: str


class Interpreter(NamedTuple):
    executable: str
    site_packages: tuple[str, ...]

    @classmethod
    def own(cls) -> Self:
        folders = (path for path in sys.path if path.endswith("-packages") and os.path.isdir(path))
        return cls(os.path.realpath(sys._base_executable), tuple(dict.fromkeys(folders)))  # type: ignore[attr-defined]

    @classmethod
    def of(cls, environment: Path) -> Self:
        """Reads a virtual environment's layout. Nothing in it is run outside the jail."""
        folders = sorted(environment.glob("lib/python3.[0-9]*/site-packages"))
        if not folders or not (environment / "bin/python").exists():
            raise SetupError(f"{environment} is not a virtual environment. Make it with: python -m venv")
        if int(re.sub(r"\D", "", folders[-1].parent.name.removeprefix("python3"))) < _OLDEST_MINOR:
            raise SetupError(
                f"{environment} is too old. Make it again with Python 3.{_OLDEST_MINOR} or later."
            )
        executable = (environment / "bin/python").resolve()
        if executable.is_relative_to(environment.resolve()) and (environment / "pyvenv.cfg").exists():
            raise SetupError(f"{environment} holds a copy of Python. Make it again without --copies.")
        if not os.geteuid() and not folders[-1].stat().st_mode & stat.S_IROTH:
            raise SetupError(f"the jail's user cannot read {environment}. Run: chmod -R a+rX {environment}")
        return cls(str(executable), (str(folders[-1]),))


@dataclass(frozen=True)
class Image:
    """Calls with equal images share a template."""

    runner: str
    """The module, inside the jail, whose `load(settings)` gives the function that answers requests."""
    interpreter: Interpreter
    tenant: str = ""
    """Code that runs at import runs in the template, so tenants never share one."""
    settings: str = "{}"
    mounts: tuple[Mount, ...] = ()
    version: str = ""
    """Changes when a mounted file is replaced, since a mount keeps showing the old one."""
    disk: bool = False
    """Gives each worker a folder of its own on disk, at /disk."""
    route: tuple[str, int] | None = None
    """The one address that workers reach, through a port on their own loopback."""
    proxy: bool = False
    """Instead, that port is an HTTP proxy, which each job serves for itself."""
