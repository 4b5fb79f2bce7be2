"""What a name can refer to inside a query, and what the guard needs to know of a database."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sqlglot import exp


class Table(NamedTuple):
    name: str
    columns: Sequence[str]


class Schema(Protocol):
    """The part of a database that a query may see. Names are asked for as `name_key` gives them."""

    def find_table(self, schema: str, name: str) -> Table | None: ...

    def table_names(self) -> Iterable[str]: ...

    @property
    def types(self) -> Collection[tuple[str, ...]]:
        """The source's own types that a query may cast to."""

    @property
    def field_functions(self) -> Collection[str]:
        """Functions outside the allowlist that the engine would call for `value.name`."""


@dataclass
class TableUse:
    """One place where the query names a table of the database."""

    table: Table
    node: exp.Table
    columns: set[str] = field(default_factory=set)
    schema_qualifiers: list[exp.Column] = field(default_factory=list)
    """Columns written as schema.table.column."""


class Output(NamedTuple):
    """The columns of a query or a FROM item, as (key, spelling) pairs."""

    columns: list[tuple[str, str]]
    complete: bool
    """False when there may be columns whose names only the engine can tell."""


UNKNOWN_OUTPUT = Output([], complete=False)


@dataclass
class Source:
    """One item of a FROM clause."""

    key: str
    output: Output
    use: TableUse | None = None

    def __post_init__(self) -> None:
        self._positions: dict[str, list[int]] = {}
        for position, (key, _) in enumerate(self.output.columns):
            self._positions.setdefault(key, []).append(position)
        if len(self._positions) < len(self.output.columns):  # DuckDB renames duplicates.
            self.output = self.output._replace(complete=False)

    def read(self, key: str) -> bool:
        """Records a read of one column, and tells whether this source has it."""
        positions = self._positions.get(key, ())
        if self.use:
            self.use.columns.update(self.use.table.columns[position] for position in positions)
        return bool(positions)

    def read_all(self, but: Collection[str] = ()) -> None:
        for key in self._positions:
            if key not in but:
                self.read(key)


@dataclass
class Scope:
    """The names of one SELECT."""

    outer: "Scope | None"
    ctes: dict[str, Output]
    sources: list[Source] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    """The spelling of each alias in the select list, by key."""
    variables: set[str] = field(default_factory=set)
    """Other names that read nothing by themselves, such as those of list comprehensions."""
    has_unnamed_output: bool = False
    settled: bool = False
    """False within the FROM clause, where the engines differ on which of the other items are in sight."""

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def read_all(self) -> None:
        for source in self.sources:
            source.read_all()
