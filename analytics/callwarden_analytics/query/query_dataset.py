from typing import Any

from callwarden_analytics.query.fetching import announce, first_rows, kinds_of, ordered, stated, why_empty
from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.filters import is_numeric
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Field, Model
from callwarden_analytics.semantic.question import Compiled
from callwarden_analytics.semantic.selection import Selection, where
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer = ctx.layer(arguments)
    dataset = layer.dataset(arguments["dataset"], "dataset").name
    exact = resolve(ctx, arguments | {"dataset": dataset})

    def field(said: str, place: str) -> str:
        found = layer.field(said, place, [dataset])
        if found.dataset not in graph.reach(layer.model.joins, dataset):
            message = f"A row of {dataset} has no single {found.name}. Query {found.dataset} instead."
            raise Invalid(Fault("unrelated", message, place))
        return found.name

    chosen = [field(said, f"fields[{n}]") for n, said in enumerate(arguments.get("fields", ()))]
    exact["fields"] = list(dict.fromkeys(chosen)) or _own_fields(layer, dataset)
    if "order_by" in arguments:
        exact["order_by"] = field(arguments["order_by"], "order_by")
    announce(ctx, layer, _query(layer, exact))
    return exact


def _own_fields(layer: Layer, dataset: str) -> list[str]:
    if found := [each.name for each in layer.sight.fields if each.dataset == dataset]:
        return found[:100]
    raise Invalid(Fault("no_fields", f"{dataset} has no fields that you may read. Query another.", "dataset"))


def _query(layer: Layer, arguments: dict[str, Any]) -> Compiled:
    model, question, name = layer.model, question_of(arguments), arguments["dataset"]
    selection = Selection(model, layer.source)
    fields = [model.fields[each] for each in arguments["fields"]]
    conditions = [selection.condition(each) for each in question.filters]
    times = []
    if question.period:
        times = [question.time_dimension or graph.nearest_time(model.joins, model.datasets, name)]
        if not times[0]:
            raise layer.sight.no_time(name)
        conditions.append(selection.within(times[0], question.period))

    # Ties fall to the columns shown, so that the same call lists the same rows.
    order = [str(n) for n, each in enumerate(fields, 1) if each.sql in model.datasets[name].key]
    sorted_by: list[Field] = [each for each in fields if each.name == model.datasets[name].time]
    direction = arguments.get("direction", "descending")
    if "order_by" in arguments:
        sorted_by, direction = [model.fields[arguments["order_by"]]], arguments.get("direction", "")
        selection.require_plain(sorted_by[0])
    order[:0] = (ordered(each.sql, direction) for each in sorted_by)

    reached = graph.reach(model.joins, name)
    near = [each for each in conditions if each[1] in reached]
    tables = selection.joined(
        name, [*(each.dataset for each in (*fields, *sorted_by)), *(d for _, d in near)]
    )
    if far := [each for each in conditions if each not in near]:
        tables += selection.bridge(name, {}, far)
    selected = ", ".join(f"{each.sql} AS f{n}" for n, each in enumerate(fields))
    sql = f"SELECT {selected} FROM {tables}{where(near)}" + (f" ORDER BY {', '.join(order)}" if order else "")
    return Compiled(sql, selection.parameters, True, tuple(times))


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer = ctx.layer(arguments)
    compiled = _query(layer, arguments)
    table = first_rows(ctx, layer, compiled, arguments["limit"])
    table["columns"] = [
        outputs.field_column(layer.model.fields[name], kind, arguments["fields"])
        for name, kind in zip(arguments["fields"], kinds_of(table), strict=True)
    ]
    for name, column in zip(arguments["fields"], table["columns"], strict=True):
        if is_numeric(column["type"]) and _is_quantity(layer.model, layer.model.fields[name]):
            column.setdefault("unit", "unspecified")
    question = question_of(arguments)
    notes = [] if table["rows"] else why_empty(layer, question, compiled, [])
    return table | stated(layer, question, compiled, *notes)


def _is_quantity(model: Model, field: Field) -> bool:
    keys = [key for join in model.joins for key in (*join.child_keys, *join.parent_keys)]
    return not field.is_dimension and field.sql not in (*keys, *model.datasets[field.dataset].key)
