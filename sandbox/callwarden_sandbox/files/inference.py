"""Decides each column's type from all of its cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import numeric, temporal
from .column import Column
from .options import ColumnType

Reading = str | None
"""SQL that converts a cell `v`, or None to keep the column as text."""


@dataclass(frozen=True)
class _Notation:
    """Values whose meaning depends on a convention, which `option` names."""

    option: str
    patterns: dict[str, str]
    lenient_patterns: dict[str, str]
    """For a column whose type the operator has named."""
    is_plausible: Callable[[Column], bool]
    is_ambiguous: str
    """SQL: whether a cell that fits several conventions means something different under each."""
    conversion: Callable[[Column, str], Reading]


_NOTATIONS: dict[ColumnType, _Notation] = {
    "number": _Notation(
        "decimal_mark",
        numeric.patterns(lenient=False),
        numeric.patterns(lenient=True),
        numeric.holds_amounts,
        numeric.IS_AMBIGUOUS,
        numeric.conversion,
    ),
    "date": _Notation(
        "date_order",
        temporal.patterns(lenient=False),
        temporal.patterns(lenient=True),
        temporal.holds_dates,
        temporal.IS_AMBIGUOUS,
        temporal.conversion,
    ),
}
_TRUE, _FALSE = ("true", "wahr", "vrai"), ("false", "falsch", "faux")
_LENIENT_TRUE, _LENIENT_FALSE = (*_TRUE, "yes", "y", "t", "1"), (*_FALSE, "no", "n", "f", "0")
_EMPTY_TYPES = {"number": "DECIMAL(18, 2)", "date": "DATE", "time": "TIME", "boolean": "BOOLEAN"}


@dataclass(frozen=True)
class _Candidates:
    """The conventions under which every cell of a column can be read."""

    notation: _Notation
    conventions: list[str]


def readings(columns: Sequence[Column]) -> list[Reading]:
    found = list(map(_examine, columns))
    # A column that leaves no doubt about a convention settles it for the table's other columns.
    shown = {
        one.conventions[0] for one in found if isinstance(one, _Candidates) and len(one.conventions) == 1
    }
    return [
        one.notation.conversion(column, _settle(column, one, shown)) if isinstance(one, _Candidates) else one
        for column, one in zip(columns, found, strict=True)
    ]


def _examine(column: Column) -> Reading | _Candidates:
    if column.wanted == "text":
        return None
    if column.first is None:
        return f"CAST(NULL AS {_EMPTY_TYPES[column.wanted]})" if column.wanted else None
    if _is(column, "number", numeric.PLAIN_INTEGER, shortcut=True):
        return "CAST(v AS BIGINT)"
    if _is(column, "date", temporal.PLAIN_TIMESTAMP, shortcut=True):
        return temporal.plain_conversion(column)
    true, false = (_LENIENT_TRUE, _LENIENT_FALSE) if column.wanted else (_TRUE, _FALSE)
    if _is(column, "boolean", f"(?i:{'|'.join(true + false)})"):
        return f"lower(v) IN {true}"
    if _is(column, "time", temporal.CLOCK if column.wanted else temporal.EVIDENT_CLOCK):
        return temporal.TIME_OF_DAY
    for kind, notation in _NOTATIONS.items():
        patterns = notation.lenient_patterns if column.wanted else notation.patterns
        # Trying the usual convention first leaves its answer for `_candidates`.
        usual = _is(column, kind, next(iter(patterns.values())), shortcut=True)
        if (usual or _is(column, kind, "|".join(patterns.values()))) and (
            column.wanted or notation.is_plausible(column)
        ):
            return _candidates(column, notation, patterns)
    return None


def _is(column: Column, kind: ColumnType, pattern: str, *, shortcut: bool = False) -> bool:
    """Whether all cells match. In a column that must be of this kind, only a `shortcut` may fail."""
    if column.wanted not in (None, kind):
        return False
    other = column.find_other_than(pattern)
    if other and column.wanted and not shortcut:
        raise column.problem(
            f"this cell is not a {kind}. Correct it, add it to {{options}}.null_values, or change types.",
            other,
        )
    return other is None


def _candidates(column: Column, notation: _Notation, patterns: dict[str, str]) -> _Candidates:
    misfits = {convention: column.find_other_than(pattern) for convention, pattern in patterns.items()}
    given = getattr(column.options, notation.option)
    if cell := misfits.get(given):
        raise column.problem(
            f"this cell does not fit {notation.option} {given!r}. Change {{options}}.{notation.option}, "
            "or list the column as text in types.",
            cell,
        )
    fitting = [convention for convention, cell in misfits.items() if cell is None]
    if not fitting:
        raise column.problem(
            f"this cell needs another {notation.option} than the cells above it. Correct it, "
            "or list the column as text in {options}.types.",
            max(filter(None, misfits.values())),
        )
    return _Candidates(notation, [given] if given else fitting)


def _settle(column: Column, candidates: _Candidates, shown: set[str]) -> str:
    conventions = [one for one in candidates.conventions if one in shown] or candidates.conventions
    if len(conventions) > 1 and (cell := column.find(candidates.notation.is_ambiguous)):
        raise column.problem(
            "this cell can be read in more than one way, and nothing in the table settles it. "
            f"Set {{options}}.{candidates.notation.option} to {' or '.join(map(repr, conventions))}.",
            cell,
        )
    return conventions[0]
