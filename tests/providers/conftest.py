import json

import pytest

from tests.support.effects import counted_effects
from tests.support.models import scripted
from tests.support.service import serving


def _echo(name, parameters=None, **more):
    parameters = parameters or {"type": "object"}
    return {
        "name": name,
        "description": "Echo.",
        "risk": "read",
        "command": ["cat"],
        "parameters": parameters,
    } | more


_LOOKUP = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "slug": {"type": "string"}},
    "oneOf": [{"required": ["id"]}, {"required": ["slug"]}],
}
_ECHOES = [_echo(name) for name in ("bi.revenue", "bi_revenue", "7day_sales", "x" * 70)]
FILES = {
    "callwarden.yaml": "venv: venv",
    "tools/echoes.yaml": json.dumps(
        {"tools": [*_ECHOES, _echo("lookup", _LOOKUP), _echo("bi.revenues", roles=["admin"])]}
    ),
    "tools/work.py": '''
        import time
        from typing import Literal

        from pydantic import BaseModel
        from world import effect

        from callwarden_sandbox import ToolError, tool

        class Options(BaseModel):
            top: int = 5

        @tool(risk="read")
        def query(q: str) -> str:
            """Look up a word."""
            effect(q)
            return q.upper()

        @tool(risk="read")
        def double(n: int) -> int:
            """Double a number."""
            return 2 * n

        @tool(risk="read")
        def report(metric: str, grain: Literal["day", "week"] = "day", opts: Options = Options()) -> list:
            return [metric, grain, opts.top]

        @tool(risk="read")
        def nap(seconds: float) -> list:
            began = time.time()
            time.sleep(seconds)
            return [began, time.time()]

        @tool(risk="read")
        def noisy(fails: bool = False) -> str:
            print("é" * 30_000)
            if fails:
                raise ToolError("\\U0001F600" * 5000)
            return '"' * 400_000

        @tool(risk="low")
        def post(text: str = "nothing") -> str:
            effect(text)
            return "posted"

        @tool(risk="low", repeatable=True)
        def tick(text: str) -> str:
            effect(text)
            return "ticked"

        @tool(risk="high")
        def refund(order: str) -> str:
            """Refund an order."""
            effect(order)
            return "refunded"
    ''',
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("providers")
    with counted_effects(root) as effects, serving(root, FILES) as service:
        assert service.health()["problems"] == []
        yield service, effects
        assert "Traceback" not in service.log


@pytest.fixture
def service(world):
    return world[0]


@pytest.fixture
def effects(world):
    return world[1]


@pytest.fixture
def key(service, request):
    """Each test is a caller of its own."""
    return service.key(subject=f"bot{abs(hash(request.node.nodeid))}")


@pytest.fixture
def client(service, key):
    return service.connect(api_key=key)


@pytest.fixture
def model():
    with scripted() as running:
        yield running
