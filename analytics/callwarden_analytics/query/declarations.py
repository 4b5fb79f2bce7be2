from typing import Any

from callwarden_analytics.tooling import parameters as shared
from callwarden_analytics.tooling.parameters import closed, names, text
from callwarden_analytics.tooling.spec import Spec


def _limit(default: int, things: str) -> dict[str, Any]:
    description = f"The most {things} to return, as a number of rows."
    return {
        "type": "integer",
        "minimum": 1,
        "maximum": 1_000_000,
        "default": default,
        "description": description,
    }


def _choice(description: str, *choices: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices), "description": description}


def _tool(name: str, display_name: str, description: str, parameters: dict[str, Any]) -> Spec:
    return Spec(name, description, parameters, f"{__package__}.{name}", "query", display_name)


_DIRECTION = _choice("The direction of order_by; ascending if left out.", "ascending", "descending")

TOOLS = [
    _tool(
        "describe_model",
        "Describe the business data",
        "List the business metrics with their units, the dimensions with their values, and the dates that the data "
        "covers. Call it first, to learn the names that the other analytics tools take. Give dimension to look up "
        "more of one dimension's values.",
        closed(
            {
                "dimension": text("List only this dimension's values."),
                "search": text("With dimension: only values that contain this text."),
                "model": text("Describe only this model."),
            }
        ),
    ),
    _tool(
        "query_dataset",
        "List records",
        "List individual records of a dataset, such as orders or customers, with chosen fields, filters and a time "
        "period. Use it to look at details. For totals, averages and counts use aggregate_metric.",
        closed(
            {
                "dataset": text("A dataset's name from describe_model."),
                "fields": names("Fields to show, also of related datasets. All of its own if left out.", 100),
                **shared.SCOPE,
                "order_by": text("A field to sort by. Newest first if left out."),
                "direction": _DIRECTION,
                "limit": _limit(100, "records"),
            },
            "dataset",
        ),
    ),
    _tool(
        "aggregate_metric",
        "Compute metrics",
        "Compute business metrics, such as sales or average order value, for a time period: as totals, broken down "
        "by dimensions, or as a trend by day, week or month. Returns a table with units and the exact dates. For "
        "growth use compare_periods, and for a top list rank_entities.",
        closed(
            {
                "metrics": shared.METRICS,
                "dimensions": shared.DIMENSIONS,
                "grain": shared.GRAIN,
                **shared.SCOPE,
                "totals": {
                    "type": "boolean",
                    "description": "Whether to give each metric's total over all groups. If left out, only totals "
                    "that need no second query are given. Never add up ratios or distinct counts yourself.",
                },
                "order_by": text(
                    "One of the metrics or dimensions to sort by. Time, then dimensions, if left out."
                ),
                "direction": _DIRECTION,
                "limit": _limit(1000, "groups"),
            },
            "metrics",
        ),
    ),
    _tool(
        "compare_periods",
        "Compare periods",
        "Compare a metric between two time periods: month over month, year over year, or against any baseline. "
        "Returns both values, the change and the growth in percent, overall or by dimensions. An unfinished period "
        "is compared with the same part of the earlier one.",
        closed(
            {
                "metric": shared.METRIC,
                **shared.SCOPE,
                "baseline": text(
                    'What to compare with: "previous_period" (环比; used if left out), "year_over_year" (同比), '
                    "or another period in the user's words."
                ),
                "dimensions": shared.DIMENSIONS,
                "limit": _limit(100, "groups, largest change first,"),
            },
            "metric",
            "period",
        ),
    ),
    _tool(
        "rank_entities",
        "Rank by a metric",
        "Rank customers, products, regions or the values of any dimension by a metric: the top or bottom N, best "
        "sellers or worst performers. Returns each one's rank, value and, for sums, its share of the total.",
        closed(
            {
                "metric": shared.METRIC,
                "dimension": text("What to rank: a dimension from describe_model."),
                "order": _choice("top puts the largest value first, bottom the smallest.", "top", "bottom")
                | {"default": "top"},
                "limit": _limit(10, "entities"),
                **shared.SCOPE,
            },
            "metric",
            "dimension",
        ),
    ),
]
