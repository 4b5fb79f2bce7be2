"""The files of deploy/, read by their own tools' offline parts."""

import json
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from callwarden.workspace.settings import Settings
from callwarden_sandbox.jail import seccomp
from callwarden_sandbox.jail.probe import cure
from callwarden_sandbox.limits import Limits
from tests.deploy.image import CHECKOUT, DEPLOY, SECCOMP, stages
from tests.support.service import write

ALLOWED = {name for rule in SECCOMP["syscalls"] for name in rule["names"]}


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def manifests(name="base"):
    return {
        each["kind"]: each
        for each in yaml.safe_load_all(output("kustomize", "build", DEPLOY / "kubernetes" / name))
    }


def test_the_dockerfiles_pass_hadolint_and_end_without_root():
    output("hadolint", DEPLOY / "Dockerfile", DEPLOY / "kubernetes/Dockerfile")
    assert dict(stages()[-1])["USER"] == "10001:10001"


def test_the_images_tag_is_the_products_version():
    files = ("Dockerfile", "compose/compose.yaml", "kubernetes/Dockerfile", "kubernetes/base/deployment.yaml")
    text = "".join((DEPLOY / name).read_text() for name in (*files, "../docs/deployment.md"))
    assert set(re.findall(r"callwarden:(\d+\.[\d.]+)", text)) == {version("callwarden")}


def test_compose_is_valid_unprivileged_and_on_loopback(tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy") / "compose"
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    output(folder / "prepare")
    project = json.loads(
        output("docker-compose", "-f", folder / "compose.yaml", "config", "--format", "json")
    )
    assert project["services"].keys() == {"callwarden", "postgres", "prometheus"}
    paths = [each["file"] for each in project["secrets"].values()]
    for service in project["services"].values():
        assert re.fullmatch(r"[a-z/]+:v?\d[\d.]+", service["image"])
        assert (service["cap_drop"], service["read_only"]) == (["ALL"], True)
        assert not {"privileged", "cap_add"} & service.keys()
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        paths += [each["source"] for each in service["volumes"] if each["type"] == "bind"]
    options = dict(each.split("=") for each in project["services"]["callwarden"]["security_opt"])
    paths += [folder / options["seccomp"], DEPLOY / "profiles" / options["apparmor"]]
    assert [path for path in paths if not Path(path).exists()] == []
    assert options["systempaths"] == "unconfined"


@pytest.mark.parametrize("name", ["base", "without-apparmor"])
@pytest.mark.parametrize("kubernetes", ["1.33", "1.37"])
def test_the_manifests_fit_the_api_schemas(name, kubernetes):
    found = manifests(name)
    assert len(found) == 5
    for manifest in found.values():
        kubernetes_validate.validate(manifest, kubernetes, strict=True)
    assert ("appArmorProfile" in json.dumps(found)) == (name == "base")


@pytest.mark.parametrize("name", ["compose", "kubernetes"])
def test_calls_fit_the_memory_limit_and_the_time_to_stop(name):
    settings = Settings.model_validate(yaml.safe_load((DEPLOY / name / "settings.yaml").read_text()))
    if name == "compose":
        service = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]["callwarden"]
        gigabytes, seconds = int(service["mem_limit"][:-1]), int(service["stop_grace_period"][:-1])
    else:
        pod = manifests()["Deployment"]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        gigabytes = int(container["resources"]["limits"]["memory"][:-2])
        seconds = pod["terminationGracePeriodSeconds"] - container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert settings.concurrency.running * Limits().memory_mb + 1024 <= gigabytes * 1024
    assert settings.shutdown_seconds + 10 <= seconds


def test_the_containers_filter_takes_nothing_from_a_tool():
    in_kafel = {
        "newfstat": "fstat",
        "newlstat": "lstat",
        "newstat": "stat",
        "newuname": "uname",
        "sendfile64": "sendfile",
    }
    jailed = (seccomp._ALLOWED + seccomp._ALLOWED_ON_X86).split()
    assert {in_kafel.get(name, name) for name in jailed} <= ALLOWED
    assert not ALLOWED & {
        "bpf",
        "io_uring_setup",
        "keyctl",
        "perf_event_open",
        "ptrace",
        "setns",
        "userfaultfd",
    }


@pytest.mark.parametrize(
    ("machine", "named", "left_out"),
    [
        ({"proc/self/attr/current": "docker-default (enforce)"}, "profiles/callwarden-container", "seccomp"),
        ({"proc/self/status": "Seccomp:\t2\n"}, "profiles/seccomp.json", "AppArmor"),
        ({"proc/self/mounts": "tmpfs /proc/kcore tmpfs rw 0 0\n"}, "Mounts cover /proc/kcore", "seccomp"),
        (
            {"proc/self/mounts": "systemd-1 /proc/sys/fs/binfmt_misc autofs rw 0 0\n"},
            "usual causes",
            "Mounts cover",
        ),
        (
            {
                "proc/self/status": "Seccomp:\t2\n",
                "proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1",
            },
            "callwarden-nsjail",
            "systempaths",
        ),
    ],
)
def test_the_cure_names_the_restriction_that_is_in_force(tmp_path, machine, named, left_out):
    text = cure("mount", Path("/opt/nsjail"), write(tmp_path, machine))
    assert named in text
    assert left_out not in text
    assert all((CHECKOUT / path).exists() for path in re.findall(r"deploy/[\w./-]*\w", text))
