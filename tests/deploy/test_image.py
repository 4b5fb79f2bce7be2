"""The image's own files and commands, under the restrictions that Compose and Kubernetes put on it."""

import contextlib
import copy
import json
import shutil
import ssl
import subprocess
import sys
import textwrap
import urllib.request

import pytest
import yaml

from callwarden import Client, Tls
from tests.deploy.image import CHECKOUT, DEPLOY, SECCOMP, Image
from tests.support.postgres import ADMIN, postgres_server
from tests.support.service import eventually, write

pytestmark = pytest.mark.timeout(600)

TOOLS = '''
    import multiprocessing, os, pathlib, subprocess, time
    from callwarden_sandbox import tool

    @tool(risk="read")
    def scribble() -> str:
        """Writes in its working folder, with a child process and a native library."""
        import numpy
        pathlib.Path("result").write_text(str(numpy.arange(4).sum()))
        with multiprocessing.Lock():
            return subprocess.check_output(["cat", "result"], text=True)

    @tool(risk="read")
    def look() -> list[str]:
        """Lists what it can see of the container."""
        return list(filter(os.path.exists, ["/etc/callwarden", "/source", "/workspace/.callwarden"]))

    @tool(risk="read", limits={"memory_mb": 64})
    def hoard() -> None:
        """Holds too much."""
        held = b"x" * (200 << 20)
        time.sleep(20)
'''


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def mounts(tmp_path):
    (tmp_path / "node").mkdir()
    return {"/workspace": tmp_path / "node"}


def new_key(image, mounts):
    code, printed = image.run(["keys", "create", "--tenant=acme", "--subject=bot", "--role=agent"], mounts)
    assert code == 0, printed
    return printed.strip()


def check_calls(client):
    assert client.call("scribble").output == "6"
    assert client.call("look").output == []
    assert client.call("hoard").error.code == "memory_limit"
    assert len(client.call("orders_of_customer", {"customer": "C001"}).output["rows"]) == 4


def test_it_holds_the_locked_versions_and_no_test_tools(image):
    found = {path.stem for path in image.prefix.glob("lib/*/site-packages/*.dist-info")}
    locked = (CHECKOUT / "requirements.lock").read_text().replace("-", "_").replace("==", "-").split()
    assert [name.partition("-")[0] for name in found - set(locked)] == ["callwarden"]
    assert not {"pytest", "mypy", "uv", "pip", "playwright"} & {name.partition("-")[0] for name in found}


def test_the_demo_runs_with_no_network_and_no_cache(image, mounts):
    code, printed = image.run(["demo"], mounts, offline=True)
    assert code == 0, printed
    assert "cpu_limit" in printed and "chains are whole" in printed
    assert "Fetching" not in printed


def test_the_compose_set_up_serves_from_postgres(image, mounts, postgres, tmp_path):
    compose = shutil.copytree(
        DEPLOY / "compose", tmp_path / "deploy/compose", ignore=shutil.ignore_patterns("secrets", "workspace")
    )
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    secrets = compose / "secrets"
    subprocess.run([compose / "prepare"], check=True, umask=0o077)
    made = {path: path.read_bytes() for path in compose.rglob("*") if path.is_file()}
    subprocess.run([compose / "prepare"], check=True)
    assert {path: path.read_bytes() for path in made} == made
    assert secrets.stat().st_mode & 0o077 == 0

    script = (compose / "database.sql").read_text().replace("/run/secrets", str(secrets))
    psql = ["psql", "-X", "-v", "ON_ERROR_STOP=1", postgres.conninfo(user=ADMIN)]
    subprocess.run(psql, input=script, text=True, check=True)
    url = secrets / "database_url"
    url.write_text(url.read_text().replace("postgres:5432", f"127.0.0.1:{postgres.port}"))
    service = yaml.safe_load((compose / "compose.yaml").read_text())["services"]["callwarden"]
    mounts |= {each["target"]: secrets / each["source"] for each in service["secrets"]}
    mounts["/source"] = compose / "workspace"
    (compose / "workspace/tools/checks.py").write_text(textwrap.dedent(TOOLS))

    with (
        image.serving(mounts) as (process, grpc, http),
        Client(grpc, api_key=new_key(image, mounts)) as client,
    ):
        check_calls(client)
        check = service["healthcheck"]["test"][-1].replace("127.0.0.1:8080", http)
        assert subprocess.run([sys.executable, "-c", check]).returncode == 0
        scrape = urllib.request.Request(f"http://{http}/metrics", headers={"Host": "callwarden:8080"})
        assert b"callwarden_ready 1.0" in urllib.request.urlopen(scrape).read()
        (compose / "workspace/tools/checks.py").unlink()
        eventually(lambda: client.call("scribble").status != "ok")
        process.terminate()
        assert process.wait(40) == 0
    assert subprocess.run([sys.executable, "-c", check], capture_output=True).returncode == 1
    assert not (mounts["/workspace"] / ".callwarden/state.db").exists()
    assert "chains are whole" in image.run(["audit", "verify"], mounts)[1]


def test_two_pods_share_the_state_and_answer_their_probes(image, postgres, tmp_path):
    postgres.create_database("pods")
    source = shutil.copytree(CHECKOUT / "examples/shop", tmp_path / "source")
    settings = (source / "callwarden.yaml").read_text() + (DEPLOY / "kubernetes/settings.yaml").read_text()
    write(source, {"callwarden.yaml": settings, "tools/checks.py": TOOLS})
    write(tmp_path / "secrets", {"database_url": postgres.conninfo("pods", ADMIN), "state_key": "5a" * 32})
    pair = {f"tls.{end}": postgres.certificate.with_suffix(f".{end}").read_text() for end in ("crt", "key")}
    write(tmp_path / "tls", pair)
    deployment = yaml.safe_load((DEPLOY / "kubernetes/base/deployment.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    shared = {"/source": source} | {
        each["mountPath"]: tmp_path / each["name"]
        for each in container["volumeMounts"]
        if each.get("readOnly")
    }
    key, trusted = None, ssl.create_default_context(cadata=pair["tls.crt"])
    with contextlib.ExitStack() as stack:
        for name in ("first", "second"):
            (tmp_path / name).mkdir()
            mounts = shared | {"/workspace": tmp_path / name}
            _, *addresses = stack.enter_context(image.serving(mounts))
            grpc, http = (address.replace("127.0.0.1", "localhost") for address in addresses)
            key = key or new_key(image, mounts)
            check_calls(stack.enter_context(Client(grpc, api_key=key, tls=Tls(ca=tmp_path / "tls/tls.crt"))))
            for probe in (
                container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")
            ):
                url = f"{probe['scheme'].lower()}://{http}{probe['path']}"
                assert json.load(urllib.request.urlopen(url, context=trusted))["status"] == "ok"


@pytest.mark.parametrize("call", ["mount", "pivot_root", "sethostname", "umount2"])
def test_a_seccomp_profile_that_lacks_a_call_is_named(image, mounts, call):
    profile = copy.deepcopy(SECCOMP)
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name != call]
    code, printed = image.run(["doctor"], mounts, seccomp=profile, offline=True)
    assert code == 1
    assert "deploy/profiles/seccomp.json" in printed
    assert "systempaths" not in printed


def test_a_masked_proc_is_named_and_nothing_is_served(image, mounts, tmp_path):
    mounts["/source"] = write(tmp_path / "source", {})
    code, printed = image.run(["serve"], mounts, masked=["/proc/sys"], offline=True)
    assert code == 1
    for text in ("/proc/sys", "systempaths=unconfined", "procMount: Unmasked", "ProtectKernelTunables"):
        assert text in printed
    assert "Serving" not in printed


def test_the_entrypoint_follows_the_source_and_overwrites_nothing(tmp_path):
    source = write(tmp_path / "source", {"old name": "", ".callwarden/secret.key": ""})
    node = tmp_path / "node"
    node.mkdir()

    def start():
        return subprocess.run([DEPLOY / "entrypoint", source, "--version"], cwd=node).returncode

    assert start() == 0
    write(source, {"old name": None, "tools/a.py": ""})
    assert start() == 0
    assert sorted(path.name for path in node.iterdir()) == ["callwarden.yaml", "tools"]
    write(node, {"rego/mine.rego": "mine"})
    write(source, {"rego/mine.rego": "theirs"})
    assert (start(), (node / "rego/mine.rego").read_text()) == (1, "mine")
