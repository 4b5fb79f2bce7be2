"""One column of staged text, and the questions that deciding its type asks of all its cells."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from duckdb import DuckDBPyConnection

from callwarden_policy.errors import Failed

from .options import ColumnType, TableOptions
from .origin import Origin
from .sql import literal, matches

MISSING = frozenset(
    {"na", "n/a", "n.a.", "nan", "nat", "null", "none", "\\n", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
    | {"0000-00-00", "0000-00-00 00:00:00"}
)
"""Stand for no value among numbers, dates and booleans. Among text they are text: NA is also Namibia."""

Cell = tuple[int, str]
"""A row number and a value."""


@dataclass(frozen=True)
class Column:
    """The SQL that methods take calls the cell `v`, and sees only cells that have a value."""

    db: DuckDBPyConnection
    origin: Origin
    options: TableOptions
    name: str
    staged_as: str
    wanted: ColumnType | None
    """The type that the operator named."""
    _misfits: dict[str, Cell | None] = field(default_factory=dict)

    @cached_property
    def present(self) -> str:
        """The cell, or NULL where it stands for no value."""
        markers = ", ".join(map(literal, sorted(MISSING)))
        cell = self.staged_as
        # Nearly all cells start with a digit from 1 to 9, which spares them the comparisons.
        return f"CASE WHEN {cell} >= '1' AND {cell} < ':' OR lower({cell}) NOT IN ({markers}) THEN {cell} END"

    @cached_property
    def first(self) -> Cell | None:
        return self.find("true")

    def is_blank(self) -> bool:
        return not self.db.execute(f"FROM staged WHERE {self.staged_as} NOT NULL LIMIT 1").fetchone()

    def converted(self, reading: str) -> str:
        """SQL that applies `reading` to this column of `staged`."""
        macro = f"read_{self.staged_as}"
        self.db.execute(f"CREATE OR REPLACE TEMP MACRO {macro}(v) AS {reading}")
        return f"CASE WHEN {self.present} NOT NULL THEN {macro}({self.staged_as}) END"

    def find(self, condition: str) -> Cell | None:
        """The first cell that meets `condition`."""
        row = self._select("line, v", f"WHERE {condition} LIMIT 1")
        return (row[0], row[1]) if row else None

    def find_other_than(self, pattern: str) -> Cell | None:
        """The first cell that does not match. Most columns of another kind show it without a query."""
        if self.first and not re.fullmatch(pattern, self.first[1]):
            return self.first
        if pattern not in self._misfits:
            self._misfits[pattern] = self.find(f"NOT {matches('v', pattern)}")
        return self._misfits[pattern]

    def has(self, pattern: str) -> bool:
        return self.find(matches("v", pattern)) is not None

    def measure(self, aggregates: str, *, of: str = "v") -> tuple[Any, ...]:
        """Aggregates over `x`, which is the expression `of`."""
        return self._select(aggregates, "", f", {of} AS x") or ()

    def problem(self, text: str, cell: Cell) -> Failed:
        return self.origin.problem(text, row=cell[0], column=self.name, value=cell[1])

    def _select(self, outputs: str, rest: str, extra: str = "") -> tuple[Any, ...] | None:
        cells = f"SELECT line, {self.present} AS v FROM staged"
        return self.db.execute(
            f"SELECT {outputs} FROM (SELECT *{extra} FROM ({cells}) WHERE v NOT NULL) {rest}"
        ).fetchone()
