"""Helper files, commands and virtual environments, and what is said about a file that does not load."""

import venv

import pytest

from tests.support.service import serving, write

IMPORT = "from callwarden_sandbox import tool\n"
TOOL = "@tool(risk='read')\n"


def command(name, words, more=""):
    schema = "{type: object, properties: {n: {type: integer}}}"
    return f"tools:\n  - {{name: {name}, risk: read, parameters: {schema}, command: {words}, {more}}}"


GOOD = {
    "rates.py": "from pathlib import Path\nRATE = int((Path(__file__).parent / 'data/rate.txt').read_text())",
    "data/rate.txt": "7",
    "helped.py": f"{IMPORT}from rates import RATE\n{TOOL}def helped(): return RATE",
    "bridge.py": "from helped import helped",
    "chained.py": f"{IMPORT}from bridge import helped\n{TOOL}def chained(): return helped() + 1",
    "string.py": "OWN = 1",
    "email.py": f"{IMPORT}import email.utils\nfrom . import string\n"
    f"{TOOL}def mail(): return [email.utils.parseaddr('A <a@b>')[1], string.OWN]",
    "house.py": f"{IMPORT}reading = tool(risk='read')",
    "styled.py": "from house import reading\n@reading\ndef styled(): return 1",
    "own_env.py": f"{IMPORT}import private\n{TOOL}def own_env(): return private.VALUE",
    "echo.sh": "#!/bin/sh\ncat",
    "checks.py": "def positive(n=1): return n > 0",
    "echo.yaml": command("echo", "[./echo.sh]", "rules: [checks.positive]"),
    "literal.yaml": command("literal", "[echo, '$HOME; *']"),
    "failing.yaml": command("failing", "[sh, -c, 'echo why >&2; exit 3']"),
    "plain.txt": "",
    "bare.sh": "echo",
    "windows.sh": "#!/bin/sh\r\necho",
}
# A file's text, the line that is blamed, and part of the advice.
BAD = {
    "syntax.py": (f"{IMPORT}def f(:", 2, "syntax"),
    "package.py": (f"{IMPORT}import private", 2, "`venv`"),
    "opens.py": (f"{IMPORT}open('data/rate.txt')", 2, "Path(__file__)"),
    "exits.py": (f"{IMPORT}raise SystemExit", 2, "__main__"),
    "bare.py": (f"{IMPORT}@tool\ndef f(): pass", 2, '@tool(risk="read")'),
    "risk.py": (f"{IMPORT}@tool(risk='none')\ndef f(): pass", 2, "'critical'"),
    "limit.py": (
        f"{IMPORT}@tool(risk='read', limits={{'cpu_second': 1}})\ndef f(): pass",
        2,
        "'cpu_seconds'",
    ),
    "unhinted.py": (f"{IMPORT}{TOOL}def f(x): pass", 2, "needs a type hint"),
    "starred.py": (f"{IMPORT}{TOOL}def f(*x: int): pass", 2, "by name"),
    "opaque.py": (f"{IMPORT}class A: pass\n{TOOL}def f(x: A): pass", 3, "only send JSON"),
    "covered.py": (f"{IMPORT}import functools\n@functools.cache\n{TOOL}def f(): pass", 3, "topmost"),
    "ruled.py": (f"{IMPORT}{TOOL}def f(): pass\nf.rule(lambda x: True)", 2, "not a parameter"),
    "deep/file.py": (IMPORT, 1, "Move it"),
    "no_env.py": (IMPORT, 1, "python -m venv"),
    "program.yaml": (command("a", "['wc -w']"), 2, "separate items"),
    "script.yaml": (command("b", "[python, ./gone.py]"), 2, "no tools/gone.py"),
    "mode.yaml": (command("c", "[./plain.txt]"), 2, "chmod +x"),
    "shebang.yaml": (command("d", "[./bare.sh]"), 2, "#!/bin/sh"),
    "endings.yaml": (command("e", "[./windows.sh]"), 2, "line endings"),
    "rule.yaml": (command("g", "[cat]", "rules: [checks.positiv]"), 2, "'positive'"),
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    texts = GOOD | {name: row[0] for name, row in BAD.items()}
    write(root, {f"tools/{name}": text for name, text in texts.items()})
    for script in root.glob("tools/*.sh"):
        script.chmod(0o755)
    (root / "tools/windows.sh").write_bytes(GOOD["windows.sh"].encode())
    (root / "tools/dangling").symlink_to("gone")
    (root / "tools/data/circle").symlink_to("..")
    for name in ("first", "second"):
        venv.create(root / name, symlinks=True)
        write(next(root.glob(f"{name}/lib/*/site-packages")), {"private.py": f"VALUE = '{name}'"})
    with serving(root, {"callwarden.yaml": "venv_by_file: {own_env.py: first, no_env.py: tools}"}) as service:
        yield service


@pytest.fixture(scope="module")
def client(service):
    return service.client()


@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("helped", {}, 7),
        ("chained", {}, 8),
        ("mail", {}, ["a@b", 1]),
        ("styled", {}, 1),
        ("own_env", {}, "first"),
        ("echo", {"n": 2}, {"n": 2}),
        ("echo", {}, {}),
        ("literal", {}, "$HOME; *\n"),
    ],
)
def test_good_files_work_beside_bad_ones(client, name, arguments, output):
    result = client.call(name, arguments)
    assert (result.output, result.error) == (output, None)


def test_a_commands_rules_and_exit_status(client):
    assert client.call("echo", {"n": 0}).error.code == "business_rule"
    result = client.call("failing")
    assert (result.error.code, result.error.message) == ("command_failed", "sh exited with status 3.")
    assert result.stderr == "why\n"


@pytest.mark.parametrize("name", BAD)
def test_a_load_error_names_file_line_and_cure(service, name):
    _, line, advice = BAD[name]
    [problem] = [each for each in service.health()["problems"] if each.startswith(f"tools/{name}:")]
    assert problem.startswith(f"tools/{name}:{line}: ")
    assert advice in problem


def test_edits_to_data_and_environment_reach_the_next_call(service, client):
    kept = {"helped.py", "own_env.py", "rates.py", "data/rate.txt"}
    removed = {f"tools/{name}": None for name in {*GOOD, *BAD} - kept}
    health = service.edit(removed | {"tools/data/rate.txt": "9", "callwarden.yaml": "venv: second"})
    assert health["problems"] == []
    assert (client.call("helped").output, client.call("own_env").output) == (9, "second")
