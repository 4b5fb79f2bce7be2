"""What a tool cannot see or do. Each target is a canary that the test made."""

import os
import signal
import socket
import subprocess

import pytest

from tests.sandbox.jailed import Jailed
from tests.support.service import eventually


def test_host_files_the_workspace_and_the_state_are_hidden(jailed, tmp_path):
    canary, root = tmp_path / "canary", jailed.service.root
    canary.write_text("canary")
    paths = [canary, root / "canary.txt", root / "tools/run.py", *jailed.service.state.iterdir()]
    names = [
        prefix + str(path) for path in paths for prefix in ("", "/proc/1/root", "/workspace/tools/../..")
    ]
    assert jailed.output(f"return [name for name in {names} if os.path.exists(name)]") == []
    assert jailed.output("return os.listdir('/workspace')") == ["tools"]


def test_other_tool_files_are_hidden(jailed):
    assert jailed.output("return os.listdir('/workspace/tools')") == ["run.py"]
    assert jailed.output("ls /workspace/tools", "shell") == ""


def test_the_executors_environment_is_hidden(jailed):
    seen = jailed.output("return [dict(os.environ), open('/proc/1/environ').read(), socket.gethostname()]")
    assert "canary" not in str(seen)
    assert (seen[0]["HOME"], seen[2]) == ("/tmp", "jail")


def test_only_scratch_is_writable(jailed):
    writable = jailed.output("""
        mounts = [line.split() for line in open("/proc/mounts")]
        return sorted({fields[1] for fields in mounts if "rw" in fields[3].split(",")})
    """)
    assert writable == ["/proc", "/tmp"]
    assert jailed.output("return refusal(open, __file__, 'a')") in ("OSError", "PermissionError")


def test_no_descriptor_is_inherited(jailed):
    assert jailed.output("return [n for n in range(256) if not refusal(os.fstat, n)]") == [0, 1, 2, 3]


def test_servers_on_the_host_are_out_of_reach(jailed, tmp_path):
    abstract = f"\0{tmp_path}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        assert jailed.output(f"return refusal(socket.create_connection, {tcp.getsockname()})")
        assert jailed.output(f"return refusal(socket.socket(socket.AF_UNIX).connect, {abstract!r})")
    assert jailed.output("return [line.split()[0] for line in open('/proc/net/dev')][2:]").count("lo:") == 1
    assert jailed.output("return open('/proc/net/route').readlines()[1:]") == []


@pytest.mark.parametrize("family", ["AF_VSOCK", "AF_NETLINK", "AF_PACKET"])
def test_socket_families_that_could_leave_the_namespace_are_refused(jailed, family):
    assert jailed.output(f"return refusal(socket.socket, socket.{family}, socket.SOCK_DGRAM)")


def test_a_process_on_the_host_is_out_of_reach(jailed):
    with subprocess.Popen(["sleep", "30"]) as canary:
        try:
            assert jailed.output(f"return refusal(os.kill, {canary.pid}, 0)") == "ProcessLookupError"
        finally:
            canary.kill()


@pytest.mark.parametrize("tenant", ["acme", "globex"])
def test_a_sibling_call_is_out_of_reach(jailed, background, tenant):
    sibling = background(
        jailed.output,
        """
        open("/tmp/canary", "w").close()
        server = socket.socket(socket.AF_UNIX); server.bind("\\0canary"); server.listen()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        wait_for_signal()
        return [os.listdir("/tmp"), len(signal.sigpending())]
        """,
    )
    [process] = eventually(lambda: jailed.named("waiting"))
    try:
        seen = Jailed(jailed.service, tenant).output(f"""
            files = os.listdir("/tmp"); open("/tmp/planted", "w").close()
            processes = [name for name in os.listdir("/proc") if name.isdigit()]
            assert processes == ["1"] and os.getpgid(0) == 1
            os.kill(0, signal.SIGUSR2)
            connecting = refusal(socket.socket(socket.AF_UNIX).connect, "\\0canary")
            return [files, connecting, refusal(os.kill, {process.pid}, 0)]
        """)
    finally:
        process.send_signal(signal.SIGUSR1)
    assert seen == [[], "ConnectionRefusedError", "ProcessLookupError"]
    assert sibling.result() == [["canary"], 0]


def test_nothing_is_left_of_an_earlier_call(jailed):
    for _ in range(10):
        assert jailed.output("""
            seen = [os.listdir("/tmp"), os.environ.get("LEFT"), hasattr(sys, "left"), os.getcwd()]
            open("/tmp/left", "w").close(); os.environ["LEFT"] = sys.left = "left"; os.chdir("/usr")
            return seen
        """) == [[], None, False, "/tmp"]


@pytest.mark.parametrize(
    "attempt",
    [
        "libc.unshare(0x10000000)",
        "libc.syscall({'x86_64': 56, 'aarch64': 220}[os.uname().machine], 0x10000011, 0, 0, 0, 0)",
        "libc.syscall(435, struct.pack('8Q', 0x10000000, 0, 0, 0, 17, 0, 0, 0), 64)",
        "libc.capset(struct.pack('Ii', 0x20080522, 0), struct.pack('6I', *[1 << 21] * 2, *[0] * 4))",
        "libc.mount(b'tmpfs', b'/tmp', b'tmpfs', 0, None)",
        "libc.mount(None, b'/tmp', None, 32, b'size=1g')",
        "libc.umount(b'/tmp')",
        "libc.chroot(b'/tmp')",
        "libc.setuid(0)",
        "libc.ptrace(0, 0, 0, 0)",
        "libc.setrlimit(6, struct.pack('2Q', 1000, 1000))",
        "libc.write(libc.open(b'/proc/sys/user/max_user_namespaces', 1), b'9', 1)",
    ],
)
def test_privileges_cannot_be_regained(jailed, attempt):
    assert jailed.output(f"return {attempt}") == -1


def test_a_program_gains_no_capabilities(jailed):
    status = dict(line.split(":\t") for line in jailed.output("cat /proc/self/status", "shell").splitlines())
    assert [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 1]


def test_a_tool_is_not_root_on_the_host(jailed, background):
    call = background(jailed.output, "wait_for_signal(); return os.getuid()")
    [process] = eventually(lambda: jailed.named("waiting"))
    uids, gids = set(process.uids()), set(process.gids())
    process.send_signal(signal.SIGUSR1)
    assert (uids, gids) == (({os.getuid()}, {os.getgid()}) if os.getuid() else ({65534}, {65534}))
    assert call.result() == 1000
