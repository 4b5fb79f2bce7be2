"""Reads numbers as people write them, into a type that holds every one exactly."""

from .column import Column
from .sql import literal, matches, replaced

STORED_NUMBER = "\ufdd0"
"""Precedes a number that a workbook stores as such, whose point is never a thousands separator.

Unicode reserves this character for a program's internal use.
"""

_MINUS = "\N{MINUS SIGN}"
CURRENCY = "[$€£¥₹₩₽₺₪]"
_SPACE = "[ \u00a0\u202f\u2009]"
_GROUPING = "[ \u00a0\u202f\u2009'\u2019]"
_INFINITY = "[-+]?(?i:inf|infinity)"
_MAX_DIGITS = 38
_MAX_MONEY_SCALE = 9

PLAIN_INTEGER = "0|-?[1-9][0-9]{0,17}"
PLAIN_NUMBER = rf"{STORED_NUMBER}?-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"


def _pattern(mark: str, thousands: str, *, lenient: bool) -> str:
    """Unless `lenient`, leaves out what are usually codes: 007 and 12E3."""
    separator = f"(?:[{thousands}]|{_GROUPING})"
    grouped = f"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    if thousands == ",":
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # Indian grouping: 12,34,567
    whole = "[0-9]+" if lenient else "0|[1-9][0-9]*"
    amount = f"(?:(?:{whole}|{grouped})(?:[{mark}][0-9]+)?|[{mark}][0-9]+)"
    money = f"(?:{CURRENCY}{_SPACE}*{amount}|{amount}(?:{_SPACE}?(?:{CURRENCY}|%))?)"
    exponent = "[eE][-+]?[0-9]{1,3}"
    scientific = f"[0-9]+(?:[{mark}][0-9]+{exponent}|{exponent if lenient else '[eE][-+][0-9]{1,3}'})"
    return "|".join(
        [
            f"[-+{_MINUS}]?(?:{money}|{scientific})",
            f"{money}-",
            rf"\({money}\)",
            rf"{CURRENCY}{_SPACE}*(?:[-{_MINUS}]{amount}|\({amount}\))",
            f"{STORED_NUMBER}.+",
            _INFINITY,
        ]
    )


def patterns(*, lenient: bool) -> dict[str, str]:
    """What a number can look like under each decimal mark."""
    return {".": _pattern(".", ",", lenient=lenient), ",": _pattern(",", ".", lenient=lenient)}


ANY_NUMBER = "|".join(patterns(lenient=True).values())
IS_AMBIGUOUS = matches("v", f"[^{STORED_NUMBER}]*[.,].*")


def _canonical(mark: str) -> str:
    """SQL for the cell as DuckDB spells numbers."""
    bare = f"replace({replaced('v', f'^[-+]|-$|[^-+0-9eE{mark}]', '')}, ',', '.')"
    negative = matches("v", f"[^0-9]*[-({_MINUS}].*|.*-")
    return f"""CASE
        WHEN {matches("v", f"-?[0-9]+(?:[{mark}][0-9]+)?|{_INFINITY}")} THEN replace(v, ',', '.')
        WHEN starts_with(v, {literal(STORED_NUMBER)}) THEN v[2:]
        ELSE if({negative}, '-', '') || ltrim({bare}, '-') || if(contains(v, '%'), 'e-2', '')
    END"""


def holds_amounts(column: Column) -> bool:
    """Whether cells that each look like a number can be read as numbers together."""
    if not column.find_other_than(PLAIN_NUMBER):
        return True
    units, percentages, cells, shortest, longest = column.measure(
        "count(DISTINCT x) FILTER (x NOT IN ('', '%')), count(*) FILTER (x = '%'), count(*), "
        "min(length(v)), max(length(v))",
        of=f"regexp_extract(v, {literal(CURRENCY + '|%')})",
    )
    if units > 1 or 0 < percentages < cells or column.has(r"\+[0-9 ]{7,}"):
        return False
    # Telephone and identity numbers are written in groups or brackets too, but all have one length.
    return shortest < longest or bool(column.find_other_than(r"[0-9]{1,3}(?:[ .][0-9]{3}){2,3}|\([0-9]{3}\)"))


def conversion(column: Column, mark: str) -> str | None:
    """SQL for the typed cell, or None if no type holds all the digits."""
    plain = mark == "." and not column.find_other_than(PLAIN_NUMBER)
    text = f"replace(v, {literal(STORED_NUMBER)}, '')" if plain else _canonical(mark)
    mantissa = "split_part(x, 'e', 1)"
    exponent = "coalesce(try_cast(split_part(x, 'e', 2) AS INTEGER), 0)"
    digits, scale, fractional, infinite = column.measure(
        f"max(strlen(ltrim(split_part({mantissa}, '.', 1), '-')) + {exponent}), "
        f"max(strlen(split_part({mantissa}, '.', 2)) - {exponent}), "
        "bool_or(contains(x, 'e') OR contains(x, '.') AND NOT ends_with(x, '.0')), bool_or(contains(x, 'i'))",
        of=f"lower({text})",
    )
    # Programs that keep whole numbers as floats write 12.0.
    scale = max(scale, 0) if fractional else 0
    precision = max(digits, 0) + scale
    too_wide = infinite or precision > _MAX_DIGITS
    # Long fractions come from floats, and would overflow as soon as two DECIMALs were multiplied.
    prefers_double = too_wide or scale > _MAX_MONEY_SCALE
    rounded = column.find(_rounds_as_double(text)) if prefers_double else None
    if prefers_double and not rounded:
        kind = "DOUBLE"
    elif too_wide and rounded and column.wanted:
        raise column.problem(
            f"the column needs over {_MAX_DIGITS} digits. List it as text in {{options}}.types.", rounded
        )
    elif too_wide:
        return None
    elif scale:
        kind = f"DECIMAL({18 if precision <= 18 else _MAX_DIGITS}, {scale})"
    else:
        kind = "BIGINT" if precision <= 18 else "HUGEINT"
    return f"CAST({text} AS {kind})"


def _rounds_as_double(text: str) -> str:
    def significant(number: str) -> str:
        return f"trim({replaced(number, '[eE].*|[^0-9]', '')}, '0')"

    return f"{significant(text)} <> {significant(f'CAST(CAST({text} AS DOUBLE) AS VARCHAR)')}"
