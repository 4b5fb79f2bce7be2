"""Code that runs when a tool file is imported is jailed too, and cannot tie calls together."""

import asyncio

import pytest

from callwarden.jails import proven_sandbox
from callwarden.registry import loader
from callwarden.registry.folder import ToolFolder
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError
from callwarden_sandbox.limits import Limits
from tests.support.service import serving, write

DIFFERENT = {
    "global_random": ("import random", "random.random()"),
    "own_random": ("import random; numbers = random.Random()", "numbers.random()"),
    "global_numpy": ("import numpy.random", "numpy.random.rand()"),
    "own_numpy": ("import numpy; numbers = numpy.random.default_rng()", "numbers.random()"),
    "openssl": ("import ssl; ssl.RAND_bytes(8)", "ssl.RAND_bytes(8).hex()"),
}
ALIKE = {
    "counter": ("import itertools; n = itertools.count(1)", "next(n)"),
    "thread": (
        "import concurrent.futures as f; pool = f.ThreadPoolExecutor(); pool.submit(int).result()",
        "pool.submit(int, '1').result(5)",
    ),
    "open_file": ("file = open(__file__)", "int(file.readline().startswith('from'))"),
    "scratch_file": ("open('/tmp/kept', 'w').write('1')", "int(open('/tmp/kept').read())"),
    "passing_file": ("import tempfile\nwith tempfile.TemporaryFile() as f: f.write(bytes(1 << 20))", "1"),
    "shared_value": (
        "import multiprocessing; n = multiprocessing.Value('i')",
        "setattr(n, 'value', n.value + 1) or n.value",
    ),
    "program": ("import subprocess; p = subprocess.Popen(['sleep', '30'])", "int(p.poll() is None)"),
    "prints": ("print('noise ' * 50_000)", "1"),
    "database": (
        "import duckdb; db = duckdb.connect(config={'threads': 2})",
        "db.sql('SELECT 1').fetchall()[0][0]",
    ),
}


def module(name, top, value):
    return f"from callwarden_sandbox import tool\n{top}\n@tool(risk='read')\ndef {name}():\n return {value}"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("imports")
    escape = f"import contextlib, os\nwith contextlib.suppress(OSError): open('{root}/escaped', 'w')"
    tools = {
        **DIFFERENT,
        **ALIKE,
        "escape": (f"{escape}\nseen = [os.getuid(), os.environ.get('EXECUTOR_SECRET')]", "seen"),
        "mark": ("import os; made = os.urandom(8).hex()", "made"),
        "heavy": ("import os, pandas, numpy.random; made = os.urandom(8).hex()", "made"),
    }
    files = {f"tools/{name}.py": module(name, *parts) for name, parts in tools.items()}
    with serving(root, files, {"EXECUTOR_SECRET": "canary"}) as service:
        assert service.health()["problems"] == []
        yield service


@pytest.fixture(scope="module")
def client(service):
    return service.client()


def test_an_import_never_runs_in_the_executor(service, client):
    assert client.call("escape").output == [1000, None]
    assert not (service.root / "escaped").exists()


@pytest.mark.parametrize("name", DIFFERENT)
def test_random_numbers_differ_between_calls(client, name):
    assert len({client.call(name).output for _ in range(3)} - {None}) == 3


@pytest.mark.parametrize("name", ALIKE)
def test_every_call_starts_from_a_fresh_import(client, name):
    results = [client.call(name) for _ in range(2)]
    assert [(result.output, result.error) for result in results] == [(1, None)] * 2


def test_an_import_is_shared_within_a_tenant_only(service, client):
    assert (
        client.call("mark").output
        == client.call("mark").output
        != service.client("globex").call("mark").output
    )


def test_pandas_is_imported_once(client):
    assert client.call("heavy").output == client.call("heavy").output is not None


@pytest.mark.parametrize(
    ("top", "limits", "code"),
    [
        ("import time; time.sleep(20)", Limits(wall_seconds=1), "time_limit"),
        ("sum(range(10**9))", Limits(cpu_seconds=0.5), "cpu_limit"),
        ("bytearray(1 << 36)", Limits(), "memory_limit"),
        ("import os; os._exit(0)", Limits(), "tool_died"),
    ],
)
def test_an_import_that_does_not_finish_is_stopped(tmp_path, monkeypatch, top, limits, code):
    """Through the loader alone, since a service would wait the full 30 s."""
    monkeypatch.setattr(loader, "IMPORT_LIMITS", limits)
    write(tmp_path, {"tools/bad.py": module("bad", top, "1")})

    async def load():
        async with proven_sandbox(tmp_path) as sandbox:
            folder = ToolFolder(tmp_path / "tools")
            await loader.Loader(tmp_path, tmp_path, sandbox).load(folder, Settings(), "bad.py")

    with pytest.raises(SetupError, match=rf"^tools/bad.py:1: .*\({code}\).*Move the work into a function"):
        asyncio.run(load())
