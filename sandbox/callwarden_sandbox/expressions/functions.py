"""What is added to CEL: functions for tables and sums, and arithmetic that suits JSON's one kind of number."""

import decimal
import itertools
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from cel_expr_python import cel

from callwarden_policy.errors import did_you_mean, nearest

DIVIDE = "divide"
"""Stands in for `/`. Between integers CEL's own would drop the remainder, and make a fall of 15% one of 0."""

_MAX_DIGITS = 330
_NUMERIC = re.compile(r"(decimal|numeric)(\(.*\))?|u?(big|huge)int", re.IGNORECASE)
_DIGITS = re.compile(r"-?[0-9]{1,40}(\.[0-9]+)?")
_INT, _DOUBLE, _LIST, _MAP = cel.Type.INT, cel.Type.DOUBLE, cel.Type.LIST, cel.Type.MAP


def is_table(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(name), list) for name in ("columns", "rows"))


def records(table: Any) -> list[dict[str, Any]]:
    names = _names(table)
    if len(set(names)) < len(names):
        raise ValueError("two of the table's columns have one name")
    columns = [_cells(table, index) for index in range(len(names))]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _cells(table: Any, index: int) -> list[Any]:
    cells, column = [row[index] for row in table["rows"]], table["columns"][index]
    is_numeric = isinstance(column, dict) and _NUMERIC.fullmatch(str(column.get("type")))
    return list(map(_exact, cells)) if is_numeric else cells


def _exact(cell: Any) -> Any:
    """Tables hold decimals as text. One stays so if a number would lose any of its digits."""
    if not (isinstance(cell, str) and (found := _DIGITS.fullmatch(cell))):
        return cell
    if not found[1] and abs(int(cell)) < 2**63:
        return int(cell)
    return float(cell) if found[1] and Decimal(repr(float(cell))) == Decimal(cell) else cell


def _names(table: Any) -> list[str]:
    if not is_table(table):
        raise ValueError("this is not a table with columns and rows")
    if table.get("truncated"):
        raise ValueError("the table was cut short. Ask for fewer rows, or use .rows to take those it has")
    return [each["name"] if isinstance(each, dict) else each for each in table["columns"]]


def _column(table: Any, name: str) -> list[Any]:
    names = _names(table)
    if names.count(name) != 1:
        raise ValueError(f"{name!r} must be one of the columns {names}.{did_you_mean(nearest(name, names))}")
    return _cells(table, names.index(name))


def _numbers(values: list[Any]) -> list[float]:
    """Nulls are left out, as in SQL."""
    numbers = [each for each in values if each is not None]
    if not all(type(each) in (int, float) for each in numbers):
        raise ValueError("the list must hold numbers. double(x) makes one of a text")
    return numbers


def _sum(values: list[Any]) -> float:
    numbers = _numbers(values)
    # By their decimal digits, so that amounts of money add up to whole cents.
    return (
        float(sum(Decimal(repr(each)) for each in numbers)) if float in map(type, numbers) else sum(numbers)
    )


def _average(values: list[Any]) -> float | None:
    return _sum(values) / count if (count := len(_numbers(values))) else None


def _extreme(pick: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    return lambda values: pick((each for each in values if each is not None), default=None)


def _round(number: float, digits: int | None = None) -> float:
    """Halves go away from zero, as in SQL and spreadsheets. Python's go to the even neighbour."""
    places = min(max(digits or 0, -_MAX_DIGITS), _MAX_DIGITS)
    context = decimal.Context(prec=3 * _MAX_DIGITS, rounding=decimal.ROUND_HALF_UP)
    rounded = context.quantize(Decimal(repr(number)), Decimal(f"1e{-places}"))
    return int(rounded) if digits is None or isinstance(number, int) else float(rounded)


def _divide(left: float, right: float) -> float:
    if not right:
        raise ValueError("division by zero")
    return left // right if type(left) is type(right) is int and not left % right else left / right


def _declared(name: str, work: Callable[..., Any], *signatures: tuple[Any, ...]) -> Any:
    overloads = [
        cel.Overload(f"{name}_{index}", cel.Type.DYN, list(types), impl=work)
        for index, types in enumerate(signatures)
    ]
    return cel.FunctionDecl(name, overloads)


def named() -> list[Any]:
    return [
        _declared("records", records, (_MAP,)),
        _declared("column", _column, (_MAP, cel.Type.STRING)),
        _declared("sum", _sum, (_LIST,)),
        _declared("avg", _average, (_LIST,)),
        _declared("min", _extreme(min), (_LIST,)),
        _declared("max", _extreme(max), (_LIST,)),
        _declared("round", _round, (_INT,), (_DOUBLE,), (_INT, _INT), (_DOUBLE, _INT)),
    ]


def arithmetic() -> list[Any]:
    """The library runs these, but its checker refuses a second declaration of an operator."""
    mixed = ((_INT, _DOUBLE), (_DOUBLE, _INT))
    return [
        _declared("_+_", operator.add, *mixed),
        _declared("_-_", operator.sub, *mixed),
        _declared("_*_", operator.mul, *mixed),
        _declared(DIVIDE, _divide, *itertools.product((_INT, _DOUBLE), repeat=2)),
    ]
