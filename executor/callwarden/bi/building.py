"""Checks an Ossie file and makes models of it. Each fault is reported with its file and line."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from sqlglot import exp

from callwarden.bi import expressions as sql
from callwarden.bi import ossie
from callwarden.bi.metrics import MetricReader, Scope
from callwarden.workspace.settings import Settings
from callwarden.workspace.yaml_file import Location, YamlFile
from callwarden_analytics.semantic.model import Dataset, Dialect, Field, Join, Metric, Model
from callwarden_policy.errors import Invalid, SetupError

_TIMES = ("Date", "DateTime", "DateTimeTz")


def models_in(name: str, content: bytes, settings: Settings) -> list[Model]:
    file = YamlFile(name, content)
    listed = file.parse(ossie.Document).semantic_model
    if not listed:
        return [_Builder(file, (), file.parse(ossie.SemanticModel), settings).model()]
    return [_Builder(file, ("semantic_model", n), each, settings).model() for n, each in enumerate(listed)]


def _named(given: ossie.Described, name: str = "") -> dict[str, Any]:
    context = given.ai_context
    return {
        "name": name or given.name,
        "label": given.display_label,
        "description": " ".join(filter(None, (given.description, context.instructions))).strip(),
        "synonyms": tuple(context.synonyms),
    }


class _Builder:
    def __init__(self, file: YamlFile, at: Location, given: ossie.SemanticModel, settings: Settings) -> None:
        self._file, self._at, self._given = file, at, given
        self._faults: list[str] = []
        self._datasets: dict[str, Dataset] = {}
        self._fields: dict[str, Field] = {}
        self._trees: dict[str, exp.Expr] = {}
        with self._noting(given.name):
            self._source = _source_of(given, settings)
        self._stop_at_faults()
        self._dialect: Dialect = "postgres" if settings.sources[self._source].is_postgres else "duckdb"

    def model(self) -> Model:
        given, joins = self._given, dict[str, Join]()
        for index, dataset in enumerate(given.datasets):
            with self._noting(dataset.name, "datasets", index):
                self._add_dataset(dataset, index)
        self._stop_at_faults()
        for index, each in enumerate(given.relationships):
            with self._noting(each.name, "relationships", index):
                joins[_new(each.name, joins)] = self._join(each)
        by_name = {each.name.casefold(): each for each in given.metrics}
        scope = Scope(self._dialect, self._datasets, self._fields, self._trees, [*joins.values()], by_name)
        metrics: dict[str, Metric] = {}
        for index, metric in enumerate(given.metrics):
            with self._noting(metric.name, "metrics", index):
                metrics[_new(metric.name, metrics)] = MetricReader(scope, metric).read(**_named(metric))
        self._stop_at_faults()
        return Model(
            name=given.name,
            label=given.display_label,
            description=(given.description or "").strip(),
            synonyms=tuple(given.ai_context.synonyms),
            source=self._source,
            dialect=self._dialect,
            time_zone=given.callwarden.time_zone,
            fiscal_year_start_month=given.callwarden.fiscal_year_start_month,
            instructions=given.ai_context.instructions,
            datasets=self._datasets,
            fields=self._fields,
            joins=tuple(joins.values()),
            metrics=metrics,
        )

    def _add_dataset(self, given: ossie.Dataset, index: int) -> None:
        name, times = _new(given.name, self._datasets), []
        source, table = sql.source_of(given.source, self._dialect)
        for number, each in enumerate(given.fields):
            with self._noting(f"{name}.{each.name}", "datasets", index, "fields", number):
                field = self._add_field(name, table, each)
                # A year or a month's name has the role of a time, but no period can be applied to it.
                times += [field.name] if field.is_time and each.datatype in ("", *_TIMES) else []
        if given.callwarden.time:
            times = [sql.known("field", f"{name}.{given.callwarden.time.rpartition('.')[2]}", self._fields)]
        key = tuple(sql.written(self._key(name, each), self._dialect) for each in given.primary_key)
        time = next(iter(times), "")
        self._datasets[name] = Dataset(**_named(given), sql=source, table=table, key=key, time=time)

    def _add_field(self, dataset: str, table: str, given: ossie.DatasetField) -> Field:
        name, tree = (
            _new(f"{dataset}.{given.name}", self._fields),
            sql.parsed(given.expression, self._dialect),
        )
        if tree.find(exp.AggFunc, exp.Star):
            raise ValueError("a field is computed from one row. Make this a metric")

        def qualified(node: exp.Expr) -> exp.Expr:
            if not isinstance(node, exp.Column):
                return node
            if node.table.casefold() not in ("", dataset.casefold(), table.casefold()):
                raise ValueError(f"a field can use only its own dataset's columns, not {node.sql()}")
            return sql.column(dataset, sql.normal(node.this, self._dialect))

        tree = self._trees[name] = tree.transform(qualified)
        stated = given.dimension.is_time if given.dimension else None
        is_time = given.datatype in _TIMES if stated is None else stated
        self._fields[name] = Field(
            **_named(given, name),
            dataset=dataset,
            sql=sql.written(sql.bracketed(tree.copy()), self._dialect),
            columns=tuple(column for _, column in sql.columns_of(tree)),
            is_dimension=is_time or given.dimension is not None,
            is_time=is_time,
            unit=given.callwarden.unit or given.measurement.unit,
            aliases={value: tuple(names) for value, names in given.callwarden.aliases.items()},
            stored_in=given.callwarden.stored_in or "",
        )
        return self._fields[name]

    def _key(self, dataset: str, name: str) -> exp.Expr:
        """A field, or else a column."""
        for field, tree in self._trees.items():
            if field.casefold() == f"{dataset}.{name}".casefold():
                return sql.bracketed(tree.copy())
        return sql.column(dataset, sql.identifier(name, self._dialect))

    def _join(self, given: ossie.Relationship) -> Join:
        child, parent = (sql.known("dataset", name, self._datasets) for name in (given.child, given.parent))
        near = [self._key(child, name) for name in given.from_columns]
        far = [self._key(parent, name) for name in given.to_columns]
        child_keys, parent_keys = (
            tuple(sql.written(key, self._dialect) for key in keys) for keys in (near, far)
        )
        return Join(given.name, child, parent, child_keys, parent_keys, sql.columns_of(*near, *far))

    @contextlib.contextmanager
    def _noting(self, name: str, *location: str | int) -> Iterator[None]:
        try:
            yield
        except (ValueError, Invalid, RecursionError) as error:
            self._faults.append(f"{self._file.place((*self._at, *location))}: {name}: {error}")

    def _stop_at_faults(self) -> None:
        if self._faults:
            raise SetupError("\n".join(self._faults))


def _new(name: str, taken: Iterable[str]) -> str:
    if name.casefold() in map(str.casefold, taken):
        raise ValueError("the name is used twice")
    return name


def _source_of(given: ossie.SemanticModel, settings: Settings) -> str:
    """The one that is stated, or that the datasets name as their database, or the model's namesake, or the only one."""
    if given.callwarden.source:
        return sql.known("source in callwarden.yaml named", given.callwarden.source, settings.sources)
    databases = {each.source.partition(".")[0] for each in given.datasets if each.source.count(".") == 2}
    for names in (databases, {given.name}, set(settings.sources)):
        if len(names) == 1 and names <= settings.sources.keys():
            return names.pop()
    raise ValueError(
        "say which source of callwarden.yaml it reads: "
        f"""custom_extensions: [{{vendor_name: {ossie.VENDOR}, data: '{{"source": "NAME"}}'}}]"""
    )
