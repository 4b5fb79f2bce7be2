import pytest

from tests.support.service import serving


def python_tool(name, value):
    return f'from callwarden_sandbox import tool\n\n@tool(risk="read")\ndef {name}() -> int:\n    return {value}\n'


def yaml_tool(*lines):
    return "\n    ".join(["tools:\n  - name: listed", *lines]) + "\n"


FILES = {
    "callwarden.yaml": "sources:\n  shop: {path: shop.csv, tenants: [acme]}\n",
    "shop.csv": "id\n1\n",
    "tools/one.py": python_tool("one", 1),
    "tools/listed.yaml": yaml_tool("risk: read", "command: [echo, good]"),
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("registry"), FILES) as running:
        yield running


def test_tools_are_added_changed_and_removed(service):
    client = service.client()
    service.edit({"tools/two.py": python_tool("two", 2)})
    first = {tool.name: tool.version for tool in client.list_tools()}
    assert client.call("two").output == 2
    service.edit({"tools/two.py": python_tool("two", 3)})
    second = {tool.name: tool.version for tool in client.list_tools()}
    assert (client.call("two").output, second["two"] != first["two"], second["one"] == first["one"]) == (
        3,
        True,
        True,
    )
    service.edit({"tools/two.py": None})
    assert client.call("two").error.code == "unknown_tool"


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("tools/one.py", python_tool("one", "(1"), "tools/one.py:5"),
        ("tools/one.py", python_tool("one", 2) + "1 / 0", "tools/one.py:6: ZeroDivisionError"),
        ("tools/listed.yaml", yaml_tool("risk: [read"), "tools/listed.yaml:4"),
        (
            "tools/listed.yaml",
            yaml_tool("command: [echo]"),
            "tools/listed.yaml:2: tools.risk: this is required",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "command: [echo]", "tenant: [a]"),
            ":5: tools.tenant is not a known key. Did you mean 'tenants'?",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "command: [echo]", "tenants: []"),
            "tools/listed.yaml:5",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: high", "risk: read", "command: [echo]"),
            ':4: found duplicate key "risk"',
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "command: [echo]", "parameters: {type: objet}"),
            "not a valid JSON Schema",
        ),
        (
            "tools/listed.yaml",
            yaml_tool(
                "risk: read", "command: [echo]", "parameters: {type: object, $ref: 'file:///absent.json'}"
            ),
            "not a valid JSON Schema",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "command: [echo]", "limits: {memory_mb: 99999}"),
            "above the ceiling",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "sql: {source: shp, query: SELECT 1}"),
            "Did you mean 'shop'?",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "sql: {source: shop, query: DELETE FROM shop}"),
            "listed.yaml:2: listed: DELETE",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "sql: {source: shop, query: 'SELECT :id'}"),
            "uses :id",
        ),
        (
            "tools/listed.yaml",
            yaml_tool("risk: read", "command: [echo]").replace("listed", "one"),
            "is taken by tools/one.py",
        ),
        ("callwarden.yaml", "venv_by_file: {on.py: venv}", "Did you mean 'one.py'?"),
        (
            "callwarden.yaml",
            "sources:\n  shop: {path: shop.csv}\n",
            "callwarden.yaml:2: sources.shop: say who may read it",
        ),
    ],
)
def test_a_bad_file_is_reported_and_the_last_good_state_stays(service, name, text, says):
    health = service.edit(FILES | {name: text})
    assert (health["status"], health["ready"]) == ("degraded", True)
    assert says in "\n".join(health["problems"])
    client = service.client()
    assert (client.call("one").output, client.call("listed").output) == (1, "good\n")


def test_a_broken_file_does_not_hold_back_the_others(service):
    service.edit(FILES | {"tools/listed.yaml": "[", "tools/one.py": python_tool("one", 5)})
    assert service.client().call("one").output == 5
    assert service.edit(FILES)["status"] == "ok"


def test_a_long_list_of_tools_comes_in_pages(start):
    entry = "  - {{name: tool_{:03}, risk: read, description: {}, sql: {{source: shop, query: SELECT 1}}}}\n"
    text = "tools:\n" + "".join(entry.format(number, "x" * 15_000) for number in range(300))
    assert len(start(FILES | {"tools/many.yaml": text}).client().list_tools()) == 302
