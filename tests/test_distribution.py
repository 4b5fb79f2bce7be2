"""The product as a new user gets it."""

import filecmp
import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.service import cli, serving


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, pytestconfig):
    def run(*command):
        clean = {
            name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
        }
        done = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("uv", "build", "--python", sys.executable, "--out-dir", "dist", pytestconfig.rootpath)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packages = {name.partition("/")[0] for name in archive.namelist() if "dist-info" not in name}
    assert packages == {"callwarden", "callwarden_analytics", "callwarden_policy", "callwarden_sandbox"}
    run("uv", "venv", "--python", sys.executable, "venv")
    pins = [
        line.removesuffix("\\")
        for line in (pytestconfig.rootpath / "requirements.lock").read_text().splitlines()
        if "==" in line
    ]
    (tmp_path / "pins.txt").write_text("\n".join(pins))
    run("uv", "pip", "install", "--python", "venv", "--constraint", "pins.txt", wheel)
    printed = run(tmp_path / "venv/bin/callwarden", "demo")
    for shown in (
        "A1001",
        "Did you mean 'shipped'?",
        "denied",
        "pending_approval",
        "cpu_limit",
        "chains are whole",
        "egress_denied",
        "region = east accounts",
        "webhook received",
        "pip install 'callwarden[pdf]'",
    ):
        assert shown in printed


def test_init_then_call(tmp_path):
    assert cli("init", tmp_path / "shop").returncode == 0
    assert "already has" in cli("init", tmp_path / "shop").stderr
    assert cli("doctor", "-w", tmp_path / "shop").returncode == 0
    with serving(tmp_path / "shop") as service:
        env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": service.key()}
        called = cli("call", "orders_of_customer", '{"customer": "C001"}', env=env)
        assert (called.returncode, len(json.loads(called.stdout)["output"]["rows"])) == (0, 4)
        refused = cli("call", "refund_order", "-", input='{"order_id": "A1017", "amount": 550}', env=env)
        assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "refund_too_large")
        assert "describe_table" in cli("tools", "list", env=env).stdout
        assert "CALLWARDEN_API_KEY" in cli("call", "x", env=env | {"CALLWARDEN_API_KEY": ""}).stderr


def test_the_client_imports_nothing_of_the_server():
    script = "import sys, callwarden.cli; from callwarden import Client; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"sqlalchemy", "duckdb", "pydantic", "callwarden.service"} & set(modules)


def test_the_stubs_match_the_proto(tmp_path, pytestconfig):
    subprocess.run([pytestconfig.rootpath / "scripts/stubs", tmp_path], check=True)
    generated = list(tmp_path.glob("callwarden/v1/*"))
    assert len(generated) == 4 * len(list(pytestconfig.rootpath.glob("proto/callwarden/v1/*.proto")))
    for path in generated:
        assert filecmp.cmp(
            path, pytestconfig.rootpath / "executor" / path.relative_to(tmp_path), shallow=False
        )
