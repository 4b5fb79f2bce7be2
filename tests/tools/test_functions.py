"""Python tools as people write them: each row is a function, a call and what comes back."""

import pytest

from tests.support.service import serving

HEADER = """
from __future__ import annotations
import asyncio, dataclasses, enum, functools, typing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal, Optional
from pydantic import AfterValidator, BaseModel, Field, NaiveDatetime, SecretStr, computed_field, field_validator
from typing_extensions import TypedDict
from callwarden_sandbox import Context, ToolError, tool

class Size(enum.Enum):
    S = "s"
@dataclasses.dataclass
class Point:
    x: int
    y: int = 2
class Row(TypedDict):
    day: date
class Line(BaseModel):
    count: int = Field(1, gt=0)
class Order(BaseModel):
    lines: list[Line]
    parent: Order | None = None
class Login(BaseModel):
    user: str = Field(alias="userName")
    password: SecretStr
    @field_validator("user")
    @classmethod
    def lower(cls, user): return user.lower()
    @computed_field
    def length(self) -> int: return len(self.user)
Lower = Annotated[str, AfterValidator(str.lower)]
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper
"""
# The hint of `x`, the value sent, and the repr of what the function receives.
HINTS = [
    ("Literal['a', 'b']", "a", "'a'"),
    ("Size", "s", "<Size.S: 's'>"),
    ("Optional[int]", None, "None"),
    ("int", 5.0, "5"),
    ("int", 2**70, str(2**70)),
    ("date", "2025-01-02", "datetime.date(2025, 1, 2)"),
    ("NaiveDatetime", "2025-01-02T03:04:05", "datetime.datetime(2025, 1, 2, 3, 4, 5)"),
    ("time", "09:30", "datetime.time(9, 30)"),
    ("timedelta", "P1D", "datetime.timedelta(days=1)"),
    ("Decimal", 19.99, "Decimal('19.99')"),
    ("Decimal", "19.90", "Decimal('19.90')"),
    ("list[tuple[int, str]]", [[1, "a"]], "[(1, 'a')]"),
    ("set[int]", [1], "{1}"),
    ("typing.Dict", {"a": 1}, "{'a': 1}"),
    ("dict[int, bool]", {"1": True}, "{1: True}"),
    ("Point", {"x": 1}, "Point(x=1, y=2)"),
    ("Row", {"day": "2025-01-02"}, "{'day': datetime.date(2025, 1, 2)}"),
    ("Order", {"lines": [{}]}, "Order(lines=[Line(count=1)], parent=None)"),
    ("Point | Line", {"count": 3}, "Line(count=3)"),
    ("Annotated[str, AfterValidator(str.split)]", "a b", "['a', 'b']"),
]
# The hint of `x`, a value that it refuses, and the field that is blamed.
REFUSED = [
    ("Size", "m", "x"),
    ("date", "2025-02-30", "x"),
    ("Order", {"lines": [{"count": 0}]}, "x.lines[0].count"),
    ("Point", {"x": 1, "z": 1}, "x.z"),
    ("Annotated[Decimal, Field(le=100)]", "101", "x"),
    ("Annotated[date, Field(ge=date(2025, 1, 1))]", "2024-01-01", "x"),
]
# Parameters, the arguments sent, and those that policy sees.
REWRITTEN = [
    ("x: Lower", {"x": "A"}, {"x": "a"}),
    ("x: Lower = Field(alias='from')", {"from": "A"}, {"from": "a"}),
    ("x: list[int] = Field(default_factory=lambda: [1])", {}, {"x": [1]}),
    ("x: int = Field(3, ge=1)", {}, {"x": 3}),
    ("x: Annotated[Decimal, AfterValidator(abs)]", {"x": -1.5}, {"x": 1.5}),
]
# The return hint, an expression, and the output.
RETURNS = [
    ("None", "None", None),
    ("Order", "Order(lines=[Line()])", {"lines": [{"count": 1}], "parent": None}),
    ("list[Point]", "[Point(1)]", [{"x": 1, "y": 2}]),
    ("datetime", "datetime(2025, 1, 2)", "2025-01-02T00:00:00"),
    ("Decimal", "Decimal(1000).normalize()", "1E+3"),
    ("dict", "{date(2025, 1, 2): Size.S, 'nan': float('nan')}", {"2025-01-02": "s", "nan": "NaN"}),
    ("np.ndarray", "np.arange(2)", [0, 1]),
    (
        "list",
        "[np.int64(1), np.bool_(True), np.datetime64('2025-01-02', 'ns')]",
        [1, True, "2025-01-02T00:00:00"],
    ),
    ("pd.DataFrame", "pd.DataFrame({'a': [np.nan], 'b': [pd.NaT]})", [{"a": None, "b": None}]),
    ("pd.DataFrame", "pd.DataFrame({'k': ['a'], 'v': [1]}).groupby('k').sum()", [{"k": "a", "v": 1}]),
    ("pd.Series", "pd.Series(['a', 'a']).value_counts()", {"a": 2}),
]
# A body for a function that returns an int, the error's code, and part of its message.
FAILURES = [
    ("return 'one'", "invalid_output", "breaks its schema"),
    ("return object()", "invalid_output", "no JSON form"),
    ("return {}['key']", "tool_crashed", "tools/functions.py:"),
    ("raise SystemExit(2)", "tool_crashed", "SystemExit"),
    ("raise ValueError(chr(0xD800) * 2_000_000)", "tool_crashed", "ValueError"),
    ("raise ToolError('Gone.')", "tool_error", "Gone."),
    ("raise ToolError('Gone.', code=404, field=None, accepted=[object()])", "tool_error", "Gone."),
    ("raise ExceptionGroup('', [ToolError('Gone.', code='gone')])", "gone", "Gone."),
]
DOCSTRINGS = ["Args:\n    x: The x.", "Parameters\n----------\nx : int\n    The x.", ":param x: The x."]
VERDICTS = [
    ("None", None),
    ("True", None),
    ("False", "business_rule"),
    ("np.bool_(False)", "business_rule"),
    ("'Too large.'", "tool_crashed"),
    ("1 / 0", "tool_crashed"),
]
OTHERS = '''
@tool(risk="read")
async def awaited(x: int, ctx: Context | None = None): return await asyncio.sleep(0, [x, ctx.tenant])
@tool(risk="read")
@logged
async def wrapped(x: int = Field(4)): return x
@tool(risk="read")
@functools.lru_cache
def cached(x: int = 4): return x
alias = cached
@tool(risk="read")
def names(schema: Size, json: int, model_config: int, self: int, _x: int): return json + model_config + self + _x
@tool(risk="read", bind={"who": "subject"})
def bound(who: str): return who
@tool(risk="read")
def login(x: Login): return [x.user, x.password.get_secret_value()]
@tool(risk="read")
def cents(x: Annotated[int, AfterValidator(lambda x: x * 100)]): return x
@tool(risk="read")
def refund(amount: float, order: str = "A1"): raise ToolError("Busy.", code="busy", retryable=True)
@refund.rule
def small(amount):
    """At most 100."""
    return amount <= 100
@refund.rule
async def known(ctx: Context, **given):
    if given["order"] != "A1": raise ToolError(f"Not of {ctx.tenant}.", field="order", accepted=["A1"])
'''


def functions(prefix, rows, text):
    return "".join(f"@tool(risk='read')\ndef {prefix}{n}{text(row, n)}\n" for n, row in enumerate(rows))


def numbered(rows):
    return pytest.mark.parametrize(("n", "row"), list(enumerate(rows)), ids=[row[0] for row in rows])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    files = {
        "tools/functions.py": HEADER
        + OTHERS
        + functions("hint", HINTS, lambda row, n: f"(x: {row[0]}): return repr(x)")
        + functions("refused", REFUSED, lambda row, n: f"(x: {row[0]}): pass")
        + functions("rewritten", REWRITTEN, lambda row, n: f"({row[0]}): return str(x)")
        + functions("fails", FAILURES, lambda row, n: f"() -> int: {row[0]}")
        + functions("doc", DOCSTRINGS, lambda row, n: "(x: int): " + repr(f"Does it.\n\nWell.\n\n{row}")),
        "tools/numbers.py": HEADER
        + "import numpy as np, pandas as pd\n"
        + functions("returns", RETURNS, lambda row, n: f"() -> {row[0]}: return {row[1]}")
        + functions("ruled", VERDICTS, lambda row, n: f"(): pass\nruled{n}.rule(lambda: {row[0]})"),
    }
    with serving(tmp_path_factory.mktemp("functions"), files) as service:
        assert service.health()["problems"] == []
        yield service.client()


@numbered(HINTS)
def test_arguments_arrive_as_their_hints_say(client, n, row):
    result = client.call(f"hint{n}", {"x": row[1]})
    assert (result.output, result.error) == (row[2], None)


@numbered(REFUSED)
def test_a_wrong_value_is_refused_before_policy(client, n, row):
    result = client.check(f"refused{n}", {"x": row[1]})
    assert (result.status, result.error.field) == ("invalid", row[2])


@numbered(REWRITTEN)
def test_policy_and_the_tool_see_the_same_value(client, n, row):
    assert client.check(f"rewritten{n}", row[1]).arguments == row[2]
    assert [client.call(f"rewritten{n}", row[1]).output] == list(map(str, row[2].values()))


def test_a_rewritten_model_keeps_its_aliases_and_secrets(client):
    given = {"x": {"userName": "ANN", "password": "pw"}}
    assert client.check("login", given).arguments["x"]["userName"] == "ann"
    assert client.call("login", given).output == ["ann", "pw"]


def test_a_validator_that_would_show_policy_another_value_fails_the_call(client):
    assert "different values" in client.call("cents", {"x": 5}).error.message


@numbered(RETURNS)
def test_return_values(client, n, row):
    result = client.call(f"returns{n}")
    assert (result.output, result.error) == (row[2], None)


@numbered(FAILURES)
def test_failures(client, n, row):
    result = client.call(f"fails{n}")
    assert (result.status, result.error.code) == ("failed", row[1])
    assert row[2] in result.error.message


@pytest.mark.parametrize("n", range(len(DOCSTRINGS)))
def test_docstring_styles(client, n):
    [tool] = [each for each in client.list_tools() if each.name == f"doc{n}"]
    assert tool.description == "Does it.\n\nWell."
    assert tool.input_schema["properties"] == {"x": {"type": "integer", "description": "The x."}}


@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("awaited", {"x": 1}, [1, "acme"]),
        ("wrapped", {}, 4),
        ("cached", {}, 4),
        ("names", {"schema": "s", "json": 1, "model_config": 1, "self": 1, "_x": 1}, 4),
        ("bound", {}, "bot"),
    ],
)
def test_kinds_of_function(client, name, arguments, output):
    result = client.call(name, arguments)
    assert (result.output, result.error) == (output, None)


def test_every_broken_rule_is_reported_at_once(client):
    result = client.call("refund", {"amount": 101, "order": "B2"})
    assert result.status == "invalid"
    assert [(fault.message, fault.field, fault.accepted) for fault in result.error.faults] == [
        ("At most 100.", "", []),
        ("Not of acme.", "order", ["A1"]),
    ]
    error = client.call("refund", {"amount": 100}).error
    assert (error.code, error.retryable) == ("busy", True)


@numbered(VERDICTS)
def test_only_none_or_true_passes_a_rule(client, n, row):
    error = client.call(f"ruled{n}").error
    assert (error and error.code) == row[1]
