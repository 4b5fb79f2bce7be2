"""A side effect that a test can count: tools write lines to a pipe that lies in their virtual environment."""

import contextlib
import os
import venv
from collections import Counter

from tests.support.service import write

HELPER = """
    import glob

    def effect(name):
        with open(glob.glob("/opt/site/*/effects")[0], "w") as pipe:
            pipe.write(f"{name}\\n")
"""


class Effects:
    def __init__(self, descriptor):
        self._descriptor, self._counts = descriptor, Counter()

    def counts(self):
        with contextlib.suppress(BlockingIOError):
            self._counts.update(os.read(self._descriptor, 1 << 20).decode().splitlines())
        return self._counts

    def __getitem__(self, name):
        return self.counts()[name]


@contextlib.contextmanager
def counted_effects(root):
    """Prepares a workspace whose callwarden.yaml will say `venv: venv`, and whose tools import `effect`."""
    write(root, {"tools/world.py": HELPER})
    venv.create(root / "venv", symlinks=True)
    pipe = next(root.glob("venv/lib/*/site-packages")) / "effects"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield Effects(descriptor)
    finally:
        os.close(descriptor)
