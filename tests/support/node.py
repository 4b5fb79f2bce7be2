"""The npm packages that tests need, as pinned in tests/node/package-lock.json."""

import functools
import subprocess
from pathlib import Path

NODE = Path(__file__).parent.parent / "node"


@functools.cache
def node_modules(folder=NODE):
    """Installs them on first use. Their programs are in .bin, and a script in tests/node can import them."""
    modules, lock = folder / "node_modules", (folder / "package-lock.json").read_text()
    stamp = modules / ".installed"
    if not (stamp.exists() and stamp.read_text() == lock):
        subprocess.run(["npm", "ci", "--loglevel=error"], cwd=folder, check=True)
        stamp.write_text(lock)
    return modules
