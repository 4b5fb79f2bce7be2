"""A workspace whose tools run the Python or shell text that a test sends, each under different limits."""

import contextlib
import textwrap

import psutil

LIMITS = {
    "python": {},
    "little_cpu": {"cpu_seconds": 0.3},
    "little_time": {"wall_seconds": 1},
    "little_memory": {"memory_mb": 128, "scratch_mb": 512},
    "few_processes": {"processes": 8},
    "little_scratch": {"scratch_mb": 4},
    "little_output": {"output_mb": 1},
    "much_output": {"output_mb": 256},
    "few_rows": {"rows": 10},
}
FILES = {
    "tools/run.py": """
        import ctypes, json, mmap, os, signal, socket, struct, subprocess, sys, threading, time
        from callwarden_sandbox import tool

        libc = ctypes.CDLL(None, use_errno=True)

        def run(code: str):
            exec("def main():\\n" + "".join(f" {line}\\n" for line in code.splitlines()), globals())
            return main()

        def spin(seconds):
            end = time.process_time() + seconds
            while time.process_time() < end:
                pass

        def hold(megabytes):
            held = b"x" * (megabytes << 20)
            time.sleep(20)

        def child(work, *arguments):
            if (pid := os.fork()) == 0:
                work(*arguments)
                os._exit(0)
            return pid

        def refusal(action, *arguments):
            try:
                action(*arguments)
            except OSError as error:
                return type(error).__name__

        def wait_for_signal():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            libc.prctl(15, b"waiting")
            signal.sigtimedwait([signal.SIGUSR1], 60)

        write = tool(risk="low", name="write", limits={"wall_seconds": 1})(run)
        long_write = tool(risk="low", name="long_write")(run)
    """
    + "".join(
        f"    {name} = tool(risk='read', name='{name}', limits={limits})(run)\n    "
        for name, limits in LIMITS.items()
    ),
    "tools/shell.yaml": """
        tools:
          - name: shell
            risk: read
            parameters: {type: object, properties: {code: {type: string}}}
            limits: {output_mb: 1, scratch_mb: 4, wall_seconds: 20}
            command:
              - python
              - -c
              - import json, os, sys; os.execlp('bash', 'bash', '-ec', json.load(sys.stdin)['code'])
    """,
}


class Jailed:
    def __init__(self, service, tenant="acme"):
        self.service, self.client = service, service.client(tenant)

    def call(self, code, tool="python", **options):
        return self.client.call(tool, {"code": textwrap.dedent(code).strip()}, **options)

    def output(self, code, tool="python"):
        result = self.call(code, tool)
        assert result.status == "ok", (result.error, result.stderr)
        return result.output

    def processes(self):
        return psutil.Process(self.service.process.pid).children(recursive=True)

    def named(self, name):
        """The service's live descendants with this name."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == name and is_running(process):
                    found.append(process)
        return found


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
