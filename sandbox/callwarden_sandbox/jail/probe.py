"""Proves that this machine can jail a call, and names the cure when it cannot."""

import re
import socket
import tempfile
from collections.abc import Callable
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
_SECCOMP = """A seccomp filter must allow clone with namespaces, mount, umount2, pivot_root and sethostname.
A container's default one does not. Use deploy/profiles/seccomp.json from Callwarden's source:
  Docker: --security-opt seccomp=deploy/profiles/seccomp.json
  Kubernetes: a seccompProfile of type Localhost, as in deploy/kubernetes/
  systemd: SystemCallFilter and RestrictNamespaces as in deploy/systemd/callwarden.service"""
_MASKED = """The kernel mounts a jail's /proc only where no part of the outer one is covered. Uncover it:
  Docker: --security-opt systempaths=unconfined
  Kubernetes: procMount: Unmasked, with hostUsers: false
  systemd: no ProtectKernelTunables, ProtectKernelLogs, ProtectHostname or ProcSubset"""
_CONFINED = """A container's default AppArmor profile forbids mounts. On a host with AppArmor, load ours and name it:
  sudo apparmor_parser -r deploy/profiles/callwarden-container
  Docker: --security-opt apparmor=callwarden-container
  Kubernetes: an appArmorProfile of type Localhost, as in deploy/kubernetes/"""
_CONTAINER = (
    f"{_SECCOMP}\n{_MASKED}\n{_CONFINED}\nIt needs no added capability and no privileged mode. "
    "See docs/deployment.md."
)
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
        try:
            return (root / path).read_text(errors="replace").strip()
        except OSError:
            return ""

    apparmor = _APPARMOR.format(nsjail=nsjail.resolve())
    if setting("proc/sys/user/max_user_namespaces") == "0":
        return _SYSCTL.format(name="user.max_user_namespaces", value=15000)
    if setting("proc/sys/kernel/unprivileged_userns_clone") == "0":
        return _SYSCTL.format(name="kernel.unprivileged_userns_clone", value=1)
    if "execve" in failure or "No module named" in failure:
        return _UNREADABLE
    found = _confinements(setting)
    markers = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    if not found and any((root / marker).exists() for marker in markers):
        return f"{_CONTAINER}\n\nOn the host: {apparmor}"
    restricted = setting("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1"
    # AppArmor refuses with EACCES, where seccomp and a covered /proc give other errors.
    if _CONFINED not in found and (restricted or (found and "Permission denied" in failure)):
        found.append(apparmor)
    return "\n\n".join(found) or f"The usual causes:\n{apparmor}\n{_CONTAINER}"


def _confinements(setting: Callable[[str], str]) -> list[str]:
    """A cure for each restriction that the kernel reports on this process."""
    found = []
    covered = re.findall(r"^\S+ (/proc/\S+)", setting("proc/self/mounts"), re.MULTILINE)
    if covered := [path for path in covered if path != "/proc/sys/fs/binfmt_misc"]:  # Empty, so it may be.
        found.append(f"Mounts cover {', '.join(covered)}.\n{_MASKED}")
    if re.search(r"^Seccomp:\s+2", setting("proc/self/status"), re.MULTILINE):
        found.append(f"This process is under seccomp.\n{_SECCOMP}")
    label = setting("proc/self/attr/current")
    if label.endswith("(enforce)") and not label.startswith("callwarden-container"):
        found.append(_CONFINED)
    return found
