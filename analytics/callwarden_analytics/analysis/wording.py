"""Numbers and columns as results show them."""

import math
from typing import Any

from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.tooling import outputs

_UNSPOKEN = ("count", "ratio", "unspecified")


def rounded(value: float | None, digits: int = 12) -> float | None:
    """Sheds the last digits, in which sums of floats differ."""
    return None if value is None or not math.isfinite(value) else float(f"{value:.{digits}g}") + 0.0


def percent(part: float, whole: float | None) -> float | None:
    return round(float(100 * part / whole), 2) + 0.0 if whole else None


def spoken(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return number if unit in _UNSPOKEN else f"{number}%" if unit == "%" else f"{number} {unit}"


def change_unit(metric: Metric) -> str:
    return "percentage points" if metric.unit in ("%", "percent") else metric.unit


def figure(name: str, label: str, unit: str, kind: str = "DOUBLE") -> dict[str, Any]:
    return {"name": name, "type": kind, "role": "metric", "label": label, "unit": unit}


def words(name: str, label: str, kind: str = "VARCHAR") -> dict[str, Any]:
    return {"name": name, "type": kind, "role": "dimension", "label": label}


def result(
    summary: str, metric: Metric | None, columns: list[dict[str, Any]], rows: list[Any]
) -> dict[str, Any]:
    """A metric's own column gives way if another has its name."""
    if metric and sum(column["name"] == metric.name for column in columns) > 1:
        own = outputs.metric_column(metric, "DOUBLE")
        columns = [own | {"name": f"{metric.name}_value"} if each == own else each for each in columns]
    return {"summary": summary, "columns": columns, "rows": rows, "truncated": False}
