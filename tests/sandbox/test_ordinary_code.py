"""The jail and its seccomp filter leave ordinary programs working."""

import pytest

PYTHON = {
    "numpy": ("import numpy as n; return n.linalg.inv(n.eye(200) * 2).trace()", 100),
    "pandas": (
        """
        import pandas
        pandas.DataFrame({"k": ["a", "a"], "v": [1, 2]}).to_excel("t.xlsx")
        return pandas.read_excel("t.xlsx").groupby("k").v.sum()
        """,
        {"a": 3},
    ),
    "duckdb": (
        """
        import duckdb
        connection = duckdb.connect("t.duckdb", config={"threads": 2})
        connection.sql("CREATE TABLE t AS FROM range(100000); COPY t TO 't.parquet'")
        return connection.sql("SELECT count(*) FROM 't.parquet'").fetchall()[0][0]
        """,
        100_000,
    ),
    "sqlite": (
        """
        import sqlite3
        connection = sqlite3.connect("t.db")
        connection.executescript("PRAGMA journal_mode=wal; CREATE TABLE t AS SELECT 7")
        return connection.execute("SELECT * FROM t").fetchone()
        """,
        [7],
    ),
    "threads": (
        "import concurrent.futures as f\n"
        "return sum(f.ThreadPoolExecutor(40).map(lambda n: time.sleep(.05) or n, range(40)))",
        780,
    ),
    **{
        f"multiprocessing by {method}": (
            f"""
            import multiprocessing
            with multiprocessing.get_context("{method}").Pool(2) as pool: return pool.map(run, ["return 1"] * 2)
            """,
            [1, 1],
        )
        for method in ("fork", "spawn", "forkserver")
    },
    "shared values": (
        """
        import multiprocessing as m, multiprocessing.shared_memory as s
        block = s.SharedMemory(create=True, size=9); block.buf[0] = 1
        with m.Manager() as manager: return [m.Value("i", 2).value, block.buf[0], len(manager.list("abc"))]
        """,
        [2, 1, 3],
    ),
    "subprocesses": ("return [subprocess.call('exit 3', shell=True), os.system('true')]", [3, 0]),
    "Python as a program": (
        "return subprocess.check_output([sys.executable, '-c', 'print(1)'], text=True)",
        "1\n",
    ),
    "asyncio": (
        """
        import asyncio
        async def work():
            process = await asyncio.create_subprocess_exec("false")
            return [await process.wait(), await asyncio.to_thread(int, "2")]
        return work()
        """,
        [1, 2],
    ),
    "ssl": (
        """
        import ssl
        hello = ssl.MemoryBIO()
        tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="example.test")
        return [refusal(tls.do_handshake), hello.read(1)[0]]
        """,
        ["SSLWantReadError", 22],
    ),
    "files": (
        """
        import shutil, tempfile
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy2(__file__, folder); shutil.copytree(folder, "copy")
            shutil.unpack_archive(shutil.make_archive("packed", "gztar", "copy"), "out", filter="data")
        return os.listdir("out")
        """,
        ["run.py"],
    ),
    "zoneinfo": (
        "import datetime, zoneinfo; return datetime.datetime(2025, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Oslo'))",
        "2025-07-01T00:00:00+02:00",
    ),
    "the machine": (
        "import getpass, platform, uuid; uuid.uuid1()\n"
        "return [getpass.getuser(), platform.system(), os.cpu_count() > 0]",
        ["tool", "Linux", True],
    ),
    "timers": (
        "signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(0, 0.05)\n"
        "try: time.sleep(9)\nexcept ZeroDivisionError: return 1",
        1,
    ),
    "the standard library comes first": (
        "return sys.path.index(os.path.dirname(os.__file__))  < sys.path.index('/opt/site/0')",
        True,
    ),
}
SHELL = {
    "text": ("printf 'b\\na\\nb\\n' | sort | uniq -c | awk '{print $2 $1}' | sed s/a/é/ | grep -c .", "2\n"),
    "files": (
        "mkdir -p a/b; echo x > a/f; cp -a a c; mv c d; ln -s d e; touch -d 2020-01-01 d/f; chmod 600 d/f;"
        "install -m 644 d/f g; sed -i s/x/y/ g; ls -lR > /dev/null; du -s . > /dev/null; rm -r a; cat g e/f",
        "y\nx\n",
    ),
    "archives": ("echo x > f; tar czf t.tgz f; rm f; tar xpf t.tgz; find . -name f | xargs cat", "x\n"),
    "pipes": ("mkfifo p; echo x > p & cat p; diff <(echo a) <(echo a); cat <<< y", "x\ny\n"),
    "devices": (
        "echo x > /dev/stdout; echo y 2> /dev/null > /dev/stderr; head -c 4 /dev/urandom | wc -c",
        "x\n4\n",
    ),
    "standard error by name": ("echo x > /dev/stderr; echo y | tee /dev/stderr", "y\n"),
    "processes": ("timeout 0.05 sleep 9 || echo $?; nice env true; sleep 9 & kill $!; flock f true", "124\n"),
    "the machine": (
        "whoami; date -d @0 +%F; nproc > /dev/null; df . > /dev/null; mktemp > /dev/null",
        "tool\n1970-01-01\n",
    ),
}


@pytest.mark.parametrize(("code", "expected"), PYTHON.values(), ids=PYTHON)
def test_python(jailed, code, expected):
    assert jailed.output(code) == expected


@pytest.mark.parametrize(("code", "expected"), SHELL.values(), ids=SHELL)
def test_shell(jailed, code, expected):
    result = jailed.call(code, "shell")
    assert (result.output, result.stderr.strip("xy\n")) == (expected, "")
