"""The jail works for root and for an ordinary user; where it cannot, the cure is named and nothing runs."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rattler.package_streaming

from callwarden import programs
from callwarden_policy.errors import SetupError
from callwarden_sandbox.jail.probe import cure
from tests.sandbox.jailed import FILES, Jailed
from tests.support.service import cli, eventually, serving, write

ORDINARY_UID = 54321


def as_ordinary_user(root, monkeypatch):
    """From here on, the harness starts Python through a script that gives up root."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    opa = asyncio.run(programs.opa()).resolve()
    needed = [sys.base_prefix, sys.prefix, Path(__file__).parents[2], cache / "callwarden", opa.parent, root]
    script = root / "python"
    script.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).parent}/unprivileged.py" {ORDINARY_UID} "$@"'
    )
    script.chmod(0o755)
    for path in (root, *root.rglob("*")):
        os.chown(path, ORDINARY_UID, ORDINARY_UID)
    monkeypatch.setattr(sys, "executable", str(script))
    return {"NEEDED": ":".join(map(str, needed)), "XDG_CACHE_HOME": str(cache), "CALLWARDEN_OPA": str(opa)}


@pytest.mark.parametrize("uid", sorted({os.getuid(), os.getuid() or ORDINARY_UID}))
def test_it_works_for_each_user_under_a_strict_umask(tmp_path, monkeypatch, background, uid):
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o077))
        root = write(tmp_path / "workspace", {**FILES, "tools/data/note.txt": "note", "canary": "canary"})
        env = as_ordinary_user(root, monkeypatch) if uid != os.getuid() else {}
        jailed = Jailed(stack.enter_context(serving(root, env=env)))

        assert jailed.output("cat /workspace/tools/data/note.txt > /dev/stdout", "shell") == "note"
        assert jailed.output(f"return [os.path.exists('{root}/canary'), libc.unshare(0x10000000)]") == [
            False,
            -1,
        ]
        for tool, code, expected in [
            ("little_cpu", "child(spin, 10); time.sleep(10)", "cpu_limit"),
            (
                "little_memory",
                "libc.prctl(4, 0); [child(hold, 50) for _ in range(4)]; time.sleep(10)",
                "memory_limit",
            ),
            ("few_processes", "for _ in range(50): child(time.sleep, 10)", "process_limit"),
            ("shell", "head -c 20M /dev/zero > file", "scratch_limit"),
        ]:
            assert jailed.call(code, tool).error.code == expected
        call = background(jailed.output, "wait_for_signal(); return 1")
        [process] = eventually(lambda: jailed.named("waiting"))
        uids = set(process.uids())
        process.send_signal(signal.SIGUSR1)
        assert (uids, call.result()) == ({uid or 65534}, 1)


@pytest.mark.parametrize("command", [["doctor"], ["serve", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]])
def test_a_jail_that_cannot_mount_names_the_cure_and_runs_nothing(tmp_path, command):
    refusal = "[E] buildMountTree(): mount(/, /, NULL, MS_REC|MS_PRIVATE, NULL): Permission denied"
    files = {
        "nsjail": f"#!/bin/sh\necho '{refusal}' >&2; exit 255",
        "tools/mark.py": f"from callwarden_sandbox import tool\nopen('{tmp_path}/ran', 'w')",
    }
    (write(tmp_path, files) / "nsjail").chmod(0o755)
    done = cli(*command, "-w", tmp_path, env={"CALLWARDEN_NSJAIL": str(tmp_path / "nsjail")})
    assert done.returncode == 1
    for text in (refusal, "nothing runs without it", f'callwarden-nsjail "{tmp_path}/nsjail"'):
        assert text in done.stderr
    assert "Serving" not in done.stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["missing", "callwarden.yaml"])
def test_an_nsjail_that_cannot_be_run_is_named(tmp_path, name):
    done = cli("doctor", env={"CALLWARDEN_NSJAIL": str(write(tmp_path, {}) / name)})
    assert (done.returncode, "CALLWARDEN_NSJAIL" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("machine", "failure", "named", "left_out"),
    [
        (
            {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"},
            "mount",
            "apparmor_parser -r",
            "seccomp",
        ),
        ({".dockerenv": ""}, "clone", "seccomp=deploy/profiles/seccomp.json", "sysctl"),
        ({"run/.containerenv": ""}, "clone", "systempaths=unconfined", "sysctl"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "clone", "user.max_user_namespaces=15000", "AppArmor"),
        (
            {"proc/sys/kernel/unprivileged_userns_clone": "0\n"},
            "clone",
            "unprivileged_userns_clone=1",
            "AppArmor",
        ),
        ({}, "execve: Permission denied", "chmod -R a+rX", "AppArmor"),
        ({}, "mount", "The usual causes", "sysctl"),
    ],
)
def test_the_cure_fits_the_machine(tmp_path, machine, failure, named, left_out):
    text = cure(failure, Path("/opt/nsjail"), write(tmp_path, machine))
    assert named in text
    assert left_out not in text


@pytest.mark.parametrize("command", ["doctor", "demo"])
def test_macos_is_sent_to_a_virtual_machine(command):
    code = "import sys; from callwarden.cli import main; sys.platform = 'darwin'; main()"
    done = subprocess.run([sys.executable, "-c", code, command], capture_output=True, text=True)
    assert (done.returncode, "Lima on macOS" in done.stderr) == (1, True)


@pytest.mark.parametrize(("content", "reason"), [(b"tampered", "pinned hash"), (None, "no route")])
def test_a_failed_download_leaves_nothing_and_names_the_offline_way(tmp_path, monkeypatch, content, reason):
    async def download(client, url, path):
        if content is None:
            raise RuntimeError("no route")
        path.write_bytes(content)

    monkeypatch.setattr(rattler.package_streaming, "download_to_path", download)
    monkeypatch.setattr(programs.platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CALLWARDEN_OPA", raising=False)
    with pytest.raises(SetupError, match=rf"(?s){reason}.*offline.*CALLWARDEN_OPA"):
        asyncio.run(programs.opa())
    assert os.listdir(tmp_path / "callwarden") == ["lock"]
