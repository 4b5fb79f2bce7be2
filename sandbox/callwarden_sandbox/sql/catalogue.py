"""What a source holds, before any rule is applied."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from callwarden_policy.sql.text import Dialect, name_key, quote_name


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """As results name it."""
    cast_type: str
    """As the engine's CAST names it."""
    comment: str | None = None
    formula: str | None = None
    """The expression of a generated column."""
    granted: bool = True
    """Whether the database lets our role read it."""


@dataclass(eq=False)
class Relation:
    """A table or a view."""

    schema: str
    table: str
    name: str
    """As callers and policy see it: bare in the default schema, else `schema.table`."""
    comment: str | None = None
    columns: list[Column] = field(default_factory=list)
    definition: str | None = None
    """The query of a view."""
    definition_path: Sequence[str] = ()
    """The schemas in which that query's bare names are found."""
    ancestors: list["Relation"] = field(default_factory=list)
    """The tables that also return this one's rows, through partitioning or inheritance."""
    descendants: list["Relation"] = field(default_factory=list)
    keys: list[list[str]] = field(default_factory=list)
    """Sets of columns that a constraint keeps unique. Read on PostgreSQL only."""

    @property
    def sql_name(self) -> str:
        return quote_name(self.schema, self.table)


class Catalogue:
    def __init__(
        self,
        dialect: Dialect,
        path: Sequence[str],
        types: Collection[tuple[str, ...]] = (),
        field_functions: Collection[str] = (),
    ) -> None:
        """`path` lists the schemas searched for a bare name. The first is the default schema."""
        self.dialect = dialect
        self.path = path
        self.types = types
        self.field_functions = field_functions
        self.relations: dict[str, Relation] = {}
        self._by_key: dict[tuple[str, str], Relation] = {}

    def add(self, schema: str, table: str, comment: str | None) -> Relation:
        name = table if schema in self.path[:1] else f"{schema}.{table}"
        if name in self.relations:  # The table "a.b" beside the table b of schema a.
            name = quote_name(schema, table)
        relation = self.relations[name] = Relation(schema, table, name, comment)
        self._by_key[name_key(schema, self.dialect), name_key(table, self.dialect)] = relation
        return relation

    def find(self, schemas: Iterable[str], key: str) -> Relation | None:
        found = (self._by_key.get((name_key(schema, self.dialect), key)) for schema in schemas)
        return next(filter(None, found), None)

    def named(self, name: str) -> list[Relation]:
        """What a person may mean by `name`: the exact spelling if there is one, else any case of it."""
        if name in self.relations:
            return [self.relations[name]]
        folded = name.casefold()
        return [
            relation
            for relation in self.relations.values()
            if folded == f"{relation.schema}.{relation.table}".casefold()
            or (folded == relation.table.casefold() and relation.schema in self.path)
        ]
