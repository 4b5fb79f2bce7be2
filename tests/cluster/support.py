"""Nodes with a workspace folder each, as on separate machines, and one PostgreSQL database."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.effects import HELPER, counted_effects
from tests.support.service import eventually, serving, write

KEY = "5e" * 32
LEASE_SECONDS = 3
STATE = f"state: {{postgres: {{env: DATABASE}}, key: {{env: STATE_KEY}}, lease_seconds: {LEASE_SECONDS}}}\n"
TOOLS = """
    import time
    from callwarden_sandbox import Context, tool
    from world import effect

    @tool(risk="low")
    def write(name: str, pause: float = 0) -> str:
        time.sleep(pause)
        effect(name)
        time.sleep(pause)
        return name

    @tool(risk="high")
    def pay(name: str, pause: float = 0) -> str:
        return write(name, pause)

    @tool(risk="read")
    def slow(name: str, seconds: float) -> str:
        effect(name)
        time.sleep(seconds)
        return name

    @tool(risk="read", cache_seconds=600)
    def clock() -> float:
        return time.time()

    @tool(risk="read")
    def sales() -> list[dict]:
        return [{"region": "north", "total": 7}, {"region": "south", "total": 9}]

    @tool(risk="read")
    def large(ctx: Context) -> None:
        ctx.save_file("large.txt", b"x" * 600_000)
"""


class Cluster:
    def __init__(self, folder, server, files, effects, stack):
        self.effects, self.server, self._folder, self._stack = effects, server, folder, stack
        self.database = server.hold_state_of(folder)
        self.env = {"DATABASE": server.conninfo(self.database, self.database), "STATE_KEY": KEY}
        settings = f"{STATE}venv: {folder / 'venv'}\n{files.get('callwarden.yaml', '')}"
        self.files = {"tools/world.py": HELPER, "tools/work.py": TOOLS, **files, "callwarden.yaml": settings}
        self.nodes = [None] * 3

    def start(self, number):
        root = write(self._folder / f"n{number}", self.files)
        self.nodes[number] = self._stack.enter_context(serving(root, env=self.env))
        return self.nodes[number]

    def clients(self, *who, **grants):
        """One new key, and a client with it for each node."""
        key = self.nodes[0].key(*who, **grants)
        return [node.connect(api_key=key) for node in self.nodes]

    def kill(self, number):
        self.nodes[number].process.kill()
        self.nodes[number].process.wait()

    @contextlib.contextmanager
    def paused(self, number):
        process = self.nodes[number].process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def wait_until_ready(self):
        eventually(lambda: all(node.get("/readyz")[0] == 200 for node in self.nodes))


@contextlib.contextmanager
def clustered(folder, server, patch, files=None):
    """The three start at once on an empty database. `patch` gives this process their secrets."""
    with counted_effects(folder) as effects, contextlib.ExitStack() as stack:
        cluster = Cluster(folder, server, files or {}, effects, stack)
        for name, value in cluster.env.items():
            patch.setenv(name, value)
        with ThreadPoolExecutor() as threads:
            list(threads.map(cluster.start, range(3)))
        yield cluster
