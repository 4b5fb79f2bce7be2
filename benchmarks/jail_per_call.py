"""The baseline: the service's own nsjail profile and interpreter, started anew for each call."""

import asyncio
import json
import subprocess

from nsjail.serializers import to_textproto

from benchmarks import workloads
from callwarden import programs
from callwarden_sandbox.jail import profile
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.jail.template import Launcher

_TRIVIAL = workloads.TRIVIAL_TOOL + "import json, sys\nprint(json.dumps(add(**json.load(sys.stdin))))"
_POINT = f"""
import duckdb, json, sys
connection = duckdb.connect("/data/shop.duckdb", read_only=True)
rows = connection.execute({workloads.POINT.format("?")!r}, [json.load(sys.stdin)["id"]]).fetchall()
print(json.dumps(rows, default=str))
"""


def calls(folder, database):
    launcher = Launcher(*asyncio.run(programs.nsjail()), folder)
    profile.write_etc(folder / "etc")

    def runner(name, script):
        image = Image("", Interpreter.own(), mounts=(Mount(str(database), "/data/shop.duckdb"),))
        configuration = profile.configuration(image, folder / "etc", None)
        configuration.exec_bin.arg = ["-S", "-c", script]
        (folder / name).write_text(to_textproto(configuration))

        def run(arguments):
            command, given = [launcher.nsjail, "--config", folder / name], json.dumps(arguments).encode()
            done = subprocess.run(
                command, input=given, stdout=subprocess.PIPE, env=launcher.environment, check=True
            )
            return json.loads(done.stdout)

        return run

    add, point = runner("trivial.cfg", _TRIVIAL), runner("point.cfg", _POINT)

    def trivial(number):
        assert add({"a": number, "b": 1}) == number + 1

    return trivial, lambda number: workloads.check(
        "point query", number, point({"id": workloads.key(number)})
    )
