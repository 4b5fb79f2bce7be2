"""deploy/Dockerfile, replayed without an engine. This machine stands in for the base image, OPA's image and apt."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from callwarden import programs

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"
SECCOMP = json.loads((DEPLOY / "profiles/seccomp.json").read_text())
ORDINARY_UID = 54321
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/dev/null", "/dev/full", "/dev/urandom", "/etc/hosts")


def stages():
    """Each stage's instructions, as (verb, rest)."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return [re.findall(r"(?m)^([A-Z]+) (.*)", stage) for stage in re.split(r"(?m)^FROM ", text)[1:]]


def _ignored(path):
    name, ignored = Path(path).relative_to(CHECKOUT), False
    for line in re.findall(r"(?m)^[^#\n].*", (CHECKOUT / ".dockerignore").read_text()):
        pattern = line.lstrip("!").replace(".", r"\.").replace("**/", "(.+/)?").replace("*", "[^/]+")
        if re.fullmatch(f"{pattern}(/.*)?", str(name)):
            ignored = not line.startswith("!")
    return ignored


def _copy(words, folder):
    *sources, target = words.split()
    for source in (CHECKOUT / name for name in sources):
        assert not _ignored(source), f".dockerignore hides {source}"
        if source.is_dir():
            shutil.copytree(
                source,
                folder / target,
                symlinks=True,
                ignore=lambda parent, names: [name for name in names if _ignored(Path(parent, name))],
            )
        else:
            (folder / target).mkdir(exist_ok=True)
            shutil.copy(source, folder / target)


class Image:
    def __init__(self, folder):
        self.prefix, self._folder = folder / "prefix", folder
        _, build, final = stages()
        (folder / "build").mkdir()
        for verb, rest in build:
            if verb == "COPY":
                _copy(rest, folder / "build")
            elif verb == "RUN":
                subprocess.run(
                    rest.replace("/opt/callwarden", str(self.prefix)),
                    shell=True,
                    check=True,
                    cwd=folder / "build",
                    env=os.environ | {"PYTHON": os.path.realpath(sys.executable)},
                )
        shutil.copy(asyncio.run(programs.opa()), self.prefix / "bin/opa")
        libraries = []
        if libnl := asyncio.run(programs.nsjail())[1]:
            libraries = [shutil.copytree(libnl, self.prefix / "libnl", symlinks=True)]
        (folder / "root").mkdir()
        ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
        subprocess.run([ldconfig, "-X", "-i", "-C", folder / "ld.so.cache", *libraries], check=True)
        shutil.copy(Path(shutil.which("scmp_sys_resolver")).parents[1] / "lib/libseccomp.so.2", folder)
        self._mounts = {str(path): str(path) for path in (*_SYSTEM, sys.base_prefix, *libraries)} | {
            "/opt/callwarden": str(self.prefix),
            "/etc/ld.so.cache": str(folder / "ld.so.cache"),
        }
        self.settings = dict(final)

    @contextlib.contextmanager
    def started(self, words, mounts, *, seccomp=SECCOMP, masked=(), offline=False, **options):
        """Like `docker run IMAGE WORDS`. `mounts` maps paths inside to ones in the folder that holds /workspace's."""
        spec = {
            "root": str(self._folder / "root"),
            "mounts": {inside: str(path) for inside, path in (self._mounts | mounts).items()},
            "environment": dict(each.split("=") for each in shlex.split(self.settings["ENV"])),
            "libseccomp": str(self._folder / "libseccomp.so.2"),
            "seccomp": seccomp,
            "masked": masked,
            "offline": offline,
        }
        command = [CHECKOUT / "tests/deploy/container.py", json.dumps(spec)]
        own = [self._folder, mounts["/workspace"].parent]
        if os.geteuid() == 0:
            command = [CHECKOUT / "tests/sandbox/unprivileged.py", str(ORDINARY_UID), *command]
            for path in (self._folder, *(folder for folder, _, _ in own[1].walk())):
                os.chown(path, ORDINARY_UID, ORDINARY_UID)
        with subprocess.Popen(
            [sys.executable, *command, *json.loads(self.settings["ENTRYPOINT"]), *words],
            env=os.environ | {"NEEDED": ":".join(map(str, [sys.base_prefix, sys.prefix, CHECKOUT, *own]))},
            stdout=subprocess.PIPE,
            text=True,
            **options,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, words, mounts, **options):
        """The exit code, and all that was printed."""
        with self.started(words, mounts, stderr=subprocess.STDOUT, **options) as process:
            printed = process.communicate(timeout=170)[0]
        return process.returncode, printed

    @contextlib.contextmanager
    def serving(self, mounts):
        """Gives the process and its two addresses. It shares this machine's network, so it keeps to loopback."""
        words = [re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", word) for word in json.loads(self.settings["CMD"])]
        with self.started(words, mounts) as process:
            grpc, http = re.findall(r"127\.0\.0\.1:\d+", process.stdout.readline())
            yield process, grpc, http
