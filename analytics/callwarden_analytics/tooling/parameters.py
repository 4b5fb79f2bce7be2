"""The parameters that tools share. Under these names, `arguments.resolve` makes them exact."""

from typing import Any

GRAINS = ("minute", "hour", "day", "week", "month", "quarter", "year", "fiscal_quarter", "fiscal_year")
OPERATORS = ("in", "not_in", "gt", "ge", "lt", "le", "contains", "is_null", "not_null")


def closed(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def names(description: str, most: int, least: int = 0) -> dict[str, Any]:
    items = {"type": "string"}
    return {"type": "array", "items": items, "minItems": least, "maxItems": most, "description": description}


MODEL = text("A model's name from describe_model. Needed only if several have the metric or dataset.")
METRIC = text("A metric's name or synonym from describe_model.")
METRICS = names("Names or synonyms of metrics from describe_model.", 20, 1)
DIMENSION = text("A dimension's name or synonym from describe_model.")
DIMENSIONS = names("Dimensions to group by, from describe_model.", 8)
PERIOD = text(
    'The time period in the user\'s own words, in English or Chinese: "last month", "Q3 2025", "past 7 days", '
    '"上个月", "2025-03-01 to 2025-03-15". Do not work out dates yourself.'
)
TIME_DIMENSION = text("The date that the period applies to, if not the metric's usual one.")
GRAIN = {
    "type": "string",
    "enum": list(GRAINS),
    "description": "One row for each such span of time. Weeks start on Monday.",
}
FILTERS = {
    "type": "array",
    "maxItems": 20,
    "description": "Conditions on rows, which must all hold. Use period for time.",
    "items": closed(
        {
            "dimension": text("A dimension or other field from describe_model."),
            "op": {
                "type": "string",
                "enum": list(OPERATORS),
                "description": "How to compare; in if left out.",
            },
            "values": {
                "type": "array",
                "maxItems": 100,
                "items": {"type": ["string", "number", "boolean"]},
                "description": "Values as the user said them; numbers in the field's own unit. Any number for "
                "in and not_in, none for is_null and not_null, otherwise one.",
            },
        },
        "dimension",
    ),
}
SCOPE = {"period": PERIOD, "filters": FILTERS, "time_dimension": TIME_DIMENSION, "model": MODEL}
"""What every tool that reads a metric takes."""
