"""Each limit has its own code, counts the whole process tree, and leaves the next call unharmed.

Every load here ends by itself, so a limit that does not hold fails its test and nothing else.
"""

import re
from pathlib import Path

import pytest

from tests.support.service import eventually

FIRST_THREAD_EXITS = "threading.Thread(target=lambda: ({}, os._exit(0))).start(); libc.pthread_exit(0)"
SHARED_FILE = """
    file = os.open("/dev/shm/shared", os.O_CREAT | os.O_RDWR)
    os.ftruncate(file, {0} << 20)
    memory = mmap.mmap(file, 0)
    for _ in range({0}): memory.write(b"x" * (1 << 20))
"""
BREACHES = {
    ("little_cpu", "cpu_limit"): {
        "a loop": "spin(10)",
        "a loop that ignores signals": "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); spin(10)",
        "children together": "[child(lambda: (spin(0.15), time.sleep(10))) for _ in range(4)]; time.sleep(10)",
        "children in turn": "for _ in range(500): os.waitpid(child(spin, 0.004), 0)",
        "orphans": "for _ in range(20): os.waitpid(child(child, spin, 0.05), 0); time.sleep(0.06)",
        "children with SIGCHLD ignored": """
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            for _ in range(500): child(spin, 0.004); refusal(os.wait)
        """,
        "a program": "subprocess.run(['timeout', '10', 'sh', '-c', 'while :; do :; done'])",
        "after the first thread has exited": FIRST_THREAD_EXITS.format("spin(5)"),
    },
    ("little_time", "time_limit"): {
        "sleep": "time.sleep(20)",
        "waiting for a child": "os.waitpid(child(time.sleep, 20), 0)",
        "half a frame": "os.write(3, struct.pack('!II', 2, 10) + b'{}'); time.sleep(20)",
    },
    ("little_memory", "memory_limit"): {
        "one process": "hold(200)",
        "one huge request": "bytearray(1 << 36)",
        "several children": "[child(hold, 50) for _ in range(4)]; time.sleep(10)",
        "a child in its own session": "child(lambda: (os.setsid(), hold(200))); time.sleep(10)",
        "a process that cannot be inspected": "libc.prctl(4, 0); hold(200)",
        "after the first thread has exited": FIRST_THREAD_EXITS.format("hold(200)"),
        "an anonymous shared mapping": "mmap.mmap(-1, 200 << 20)",
        "a memfd": "os.memfd_create('memory')",
        "System V memory": "if libc.shmget(0, 200 << 20, 0o600) < 0: raise OSError(ctypes.get_errno(), '')",
        "a mapped file": SHARED_FILE.format(200) + "    time.sleep(10)",
        "scratch": "subprocess.run('head -c 200M /dev/zero > file', shell=True); time.sleep(10)",
        "a deleted file": """
            file = open("file", "wb"); os.unlink("file")
            for _ in range(200): file.write(bytes(1 << 20))
            time.sleep(10)
        """,
    },
    ("few_processes", "process_limit"): {
        "forks": "for _ in range(50): child(time.sleep, 10)",
        "forks that go on after a refusal": "[refusal(child, time.sleep, 10) for _ in range(50)]; time.sleep(10)",
        "threads": "for _ in range(50): threading.Thread(target=time.sleep, args=[10]).start()",
        "programs": "[subprocess.Popen(['sleep', '10']) for _ in range(50)]",
        "a pool that cleans up": "import multiprocessing; multiprocessing.Pool(20)",
    },
    ("little_scratch", "scratch_limit"): {
        "one file": "open('/tmp/file', 'wb').write(bytes(8 << 20))",
        "/dev/shm": "open('/dev/shm/file', 'wb').write(bytes(8 << 20))",
        "empty files": "for number in range(20_000): open(str(number), 'w').close()",
    },
    ("little_output", "output_limit"): {
        "stdout": "for _ in range(2000): print('é€😀' * 1000)",
        "stderr": "for _ in range(2000): print('é€😀' * 1000, file=sys.stderr)",
        "both together": "os.write(1, bytes(700_000)); os.write(2, bytes(700_000)); time.sleep(10)",
        "a child's prints": "subprocess.run(['head', '-c', '20M', '/dev/zero'])",
        "the result": "return 'x' * (2 << 20)",
    },
    ("few_rows", "row_limit"): {
        "a list": "return [{'n': n} for n in range(11)]",
        "a table": "return {'columns': [{'name': 'n', 'type': 'integer'}], 'rows': [[1]] * 11}",
    },
    ("shell", "output_limit"): {"a command's output": "head -c 20M /dev/zero"},
    ("shell", "scratch_limit"): {"a command's file": "head -c 20M /dev/zero > file"},
}
WITHIN = {
    "sleep costs no CPU": ("little_cpu", "time.sleep(0.5)"),
    "children share their parent's pages": (
        "little_memory",
        "held = b'x' * (70 << 20); [os.waitpid(pid, 0) for pid in [child(time.sleep, 0.2) for _ in range(4)]]",
    ),
    "a program that is starting does too": (
        "little_memory",
        "held = b'x' * (80 << 20); [subprocess.run('true') for _ in range(300)]",
    ),
    "a mapped file counts once": ("little_memory", SHARED_FILE.format(80) + "    time.sleep(0.1)"),
    "as many processes as allowed": (
        "few_processes",
        "[child(time.sleep, 9) for _ in range(7)]; time.sleep(0.1)",
    ),
    "as many rows as allowed": ("few_rows", "return [{'n': n} for n in range(10)]"),
    "scratch that is freed": ("little_scratch", "for _ in range(9): open('f', 'wb').write(bytes(3 << 20))"),
}


@pytest.mark.parametrize(
    ("tool", "code", "expected"),
    [
        pytest.param(tool, code, expected, id=f"{expected}: {name}")
        for (tool, expected), cases in BREACHES.items()
        for name, code in cases.items()
    ],
)
def test_a_limit_stops_the_call_and_the_next_one_works(jailed, tool, code, expected):
    result = jailed.call(code, tool)
    assert (result.status, result.error and result.error.code) == ("failed", expected), result
    assert jailed.call("pass" if tool != "shell" else "true", tool).status == "ok"


@pytest.mark.parametrize(("tool", "code"), WITHIN.values(), ids=WITHIN)
def test_a_call_within_its_limits_is_left_alone(jailed, tool, code):
    assert jailed.call(code, tool).error is None


def test_the_default_memory_limit_is_512_mb(jailed):
    assert jailed.output("return len(b'x' * (400 << 20))") == 400 << 20
    assert "512 MB" in jailed.call("hold(600)").error.message


def test_a_flood_is_cut_while_the_services_memory_stays_flat(jailed):
    def peak_mb():
        status = Path(f"/proc/{jailed.service.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10

    before = peak_mb()
    flood = "text = ('€' * 350_000).encode()\nfor _ in range(100): os.write(1, text); os.write(2, text)"
    result = jailed.call(flood, "much_output")
    assert result.status == "ok"
    for text in (result.stdout, result.stderr):
        assert text == "€" * 21_845 + f"\n[cut: {105_000_000 - 65_535} more bytes]"
    assert peak_mb() - before < 30


def test_prints_are_kept_apart_from_the_result(jailed):
    result = jailed.call("""
        print('{"forged": 1}'); subprocess.run(["echo", "child"]); os.write(2, b"bad \\xff"); print("end", end="")
        return {"real": 1}
    """)
    assert (result.output, result.stderr) == ({"real": 1}, "bad �")
    assert result.stdout == '{"forged": 1}\nchild\nend'


def test_a_killed_call_keeps_its_prints(jailed):
    assert jailed.call("print('so far'); spin(10)", "little_cpu").stdout == "so far\n"


@pytest.mark.parametrize(
    "code", ["sys.stdout.close()", "print(end='x'); os.close(1)", "sys.stdout = sys.stdout.detach()"]
)
def test_a_tool_may_do_as_it_likes_with_its_stdout(jailed, code):
    assert jailed.output(f"{code}; return 1") == 1


@pytest.mark.parametrize(
    ("tool", "code"),
    [
        ("python", "subprocess.Popen(['sleep', '30'], start_new_session=True)"),
        ("python", "child(child, os.execlp, 'sleep', 'sleep', '30'); time.sleep(0.1)"),
        (
            "python",
            "threading.Thread(target=subprocess.run, args=[['sleep', '30']]).start(); time.sleep(0.1)",
        ),
        ("shell", "nohup sleep 30 & sleep 0.1"),
    ],
)
def test_children_neither_delay_nor_outlive_the_call(jailed, tool, code):
    assert jailed.call(code, tool).status == "ok"
    eventually(lambda: not jailed.named("sleep"), 10)


@pytest.mark.parametrize(
    ("code", "status", "reason"),
    [
        ("time.sleep(20)", "unknown", "time_limit"),
        ("os._exit(0)", "unknown", "tool_died"),
        ("bytearray(1 << 36)", "unknown", "memory_limit"),
        ("raise ValueError('no')", "failed", "tool_crashed"),
    ],
)
def test_a_tool_with_side_effects_that_is_killed_is_unknown(jailed, code, status, reason):
    result = jailed.call(code, "write")
    assert (result.status, result.error.code, result.error.retryable) == (status, reason, False)
