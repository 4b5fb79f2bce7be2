"""A model as loaded: checked, with every expression already SQL of its source's dialect."""

from dataclasses import dataclass, field
from typing import Literal

type Dialect = Literal["duckdb", "postgres"]


@dataclass(frozen=True, kw_only=True)
class Named:
    name: str
    label: str = ""
    description: str = ""
    synonyms: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Dataset(Named):
    sql: str
    """A table's name or a query in brackets."""
    table: str = ""
    """The table's own name; empty for a query."""
    key: tuple[str, ...] = ()
    """The SQL of its primary key."""
    time: str = ""
    """The field that a period applies to."""

    @property
    def aliased(self) -> str:
        return f"{self.sql} AS {quoted(self.name)}"


@dataclass(frozen=True, kw_only=True)
class Field(Named):
    """Its name is `dataset.field`."""

    dataset: str
    sql: str
    columns: tuple[str, ...]
    is_dimension: bool = False
    is_time: bool = False
    unit: str = ""
    aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For a stored value, what people call it."""
    stored_in: str = ""
    """The zone of timestamps that carry none, if it is not the model's."""

    @property
    def short(self) -> str:
        return self.name[len(self.dataset) + 1 :]


@dataclass(frozen=True)
class Join:
    """Many rows of `child` to one of `parent`."""

    name: str
    child: str
    parent: str
    child_keys: tuple[str, ...]
    parent_keys: tuple[str, ...]
    columns: tuple[tuple[str, str], ...]
    """The dataset and column of all that the keys read."""


@dataclass(frozen=True)
class Measure:
    """One aggregate call, which sees each row of `home` once."""

    sql: str
    kind: Literal["sum", "count", "distinct_count", "min", "max", "other"]
    home: str
    columns: tuple[tuple[str, str], ...]
    time: str = ""


@dataclass(frozen=True, kw_only=True)
class Metric(Named):
    unit: str
    formula: str
    """SQL in which `slot(n)` stands for the nth measure."""
    measures: tuple[Measure, ...]
    kind: Literal["sum", "ratio", "other"]
    """A sum adds up over disjoint rows. A ratio is one such sum over another, as an average is."""
    numerator: str = ""
    denominator: str = ""

    @property
    def is_zero_without_rows(self) -> bool:
        return self.kind == "sum" or (self.formula == slot(0) and self.measures[0].kind == "distinct_count")


@dataclass(frozen=True, kw_only=True)
class Model(Named):
    source: str
    dialect: Dialect
    time_zone: str
    fiscal_year_start_month: int
    instructions: str
    datasets: dict[str, Dataset]
    fields: dict[str, Field]
    joins: tuple[Join, ...]
    metrics: dict[str, Metric]


def slot(index: int) -> str:
    return f"__measure_{index}__"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
