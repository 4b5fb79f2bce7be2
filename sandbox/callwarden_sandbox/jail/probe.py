"""Proves that this machine can jail a call, and names the cure when it cannot."""

import socket
import tempfile
from pathlib import Path

from pydantic_core import from_json

from callwarden_policy.errors import CallError, SetupError
from callwarden_sandbox.jail.image import Image, Interpreter
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits

_APPARMOR = """Ubuntu's AppArmor restricts user namespaces. Allow them for nsjail alone:
  echo 'abi <abi/4.0>, profile callwarden-nsjail "{nsjail}" flags=(unconfined) {{ userns, }}' |
    sudo tee /etc/apparmor.d/callwarden-nsjail
  sudo apparmor_parser -r /etc/apparmor.d/callwarden-nsjail"""
_CONTAINER = """A container's default seccomp and AppArmor profiles forbid namespaces, and its /proc is masked.
Use a profile that allows clone, mount, umount2, pivot_root and sethostname, or start the container with:
  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
It needs no added capability and no privileged mode."""
_SYSCTL = "User namespaces are turned off. Turn them on: sudo sysctl -w {name}={value}"
_UNREADABLE = """Started by root, the jail runs as user 65534, who must be able to read Python and its packages.
Make them readable (chmod -R a+rX), or start the service as an ordinary user."""


async def probe(sandbox: Sandbox, nsjail: Path) -> None:
    image = Image("callwarden_sandbox.inside.probe_runner", Interpreter.own())
    with tempfile.NamedTemporaryFile() as canary, socket.create_server(("127.0.0.1", 0)) as server:
        job = Job({"canary": canary.name, "port": server.getsockname()[1]}, b"", Limits())
        try:
            broken = from_json(await sandbox.run_once(image, job))
        except (SetupError, CallError, OSError) as error:
            raise SetupError(
                f"The jail does not work here, and nothing runs without it.\n{error}\n\n{cure(str(error), nsjail)}"
            ) from error
    if broken:
        raise SetupError(f"The jail started, but these do not hold: {'; '.join(broken)}.")


def cure(failure: str, nsjail: Path, root: Path = Path("/")) -> str:
    """The likeliest cure, judged by the machine's settings; all of them when none stands out."""

    def setting(path: str) -> str:
        file = root / path
        return file.read_text().strip() if file.exists() else ""

    apparmor = _APPARMOR.format(nsjail=nsjail.resolve())
    if setting("proc/sys/user/max_user_namespaces") == "0":
        return _SYSCTL.format(name="user.max_user_namespaces", value=15000)
    if setting("proc/sys/kernel/unprivileged_userns_clone") == "0":
        return _SYSCTL.format(name="kernel.unprivileged_userns_clone", value=1)
    if "execve" in failure or "No module named" in failure:
        return _UNREADABLE
    if any(
        (root / marker).exists()
        for marker in (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    ):
        return f"{_CONTAINER}\n\nOn the host: {apparmor}"
    if setting("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        return apparmor
    return f"The usual causes:\n{apparmor}\n{_CONTAINER}"
