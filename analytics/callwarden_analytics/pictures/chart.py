"""What a chart shows and how. It travels in its specification, so that it can be drawn again."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from callwarden_analytics.pictures.tables import Column, Table
from callwarden_analytics.pictures.words import Language, language_of
from callwarden_policy.errors import Fault, Invalid

type Kind = Literal["bar", "stacked_bar", "line", "area", "pie", "scatter", "heatmap"]
type ThemeName = Literal["light", "dark", "print"]

_DERIVED = ("change", "change_percent")
_MOST_BARS_IN_TIME = 3


class Chart(BaseModel):
    table: Table
    kind: Kind
    x: list[Column]
    """Several make one label. With none, each of `y` is a category."""
    y: Annotated[list[Column], Field(max_length=8)]
    series: Column | None = None
    flag: Column | None = None
    """A line is marked where this has a value."""
    title: str = ""
    subtitle: str = ""
    x_title: str = ""
    y_title: str = ""
    theme: ThemeName = "light"
    colors: list[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]] = []
    highlight: str = ""
    value_labels: bool | None = None
    legend: Literal["top", "right", "bottom"] | None = None
    width: Annotated[int, Field(ge=400, le=2000)] = 800
    height: Annotated[int, Field(ge=150, le=1500)] | None = None

    @property
    def language(self) -> Language:
        return language_of(*([self.title] if self.title else [each.label for each in (*self.x, *self.y)]))

    @property
    def shows_causes(self) -> bool:
        return [each.name for each in self.y] == ["contribution"]

    @property
    def unit(self) -> str:
        return self.y[0].unit if self.y else ""


def chart_in(output: Any, field: str) -> Chart | None:
    meta = output.get("usermeta") if isinstance(output, dict) else None
    if not (isinstance(meta, dict) and "callwarden" in meta):
        return None
    try:
        return Chart.model_validate(meta["callwarden"])
    except ValidationError:
        raise Invalid(Fault("not_a_chart", "That chart cannot be read. Make it again.", field)) from None


def chart_of(table: Table, asked: dict[str, Any]) -> Chart:
    """Chooses whatever the arguments leave open."""
    kind, title = asked.get("kind"), asked.get("title", "")
    x = table.column(asked["x"], "x") if "x" in asked and table.columns else None
    series = table.column(asked["series"], "series") if "series" in asked and table.columns else None
    y = [table.column(name, f"y[{n}]") for n, name in enumerate(asked.get("y", ())) if table.columns]
    free = [each for each in table.columns if each not in (x, series, *y)]
    labels = sorted((each for each in free if not each.is_quantity), key=lambda each: _rank(table, each))
    numbers = [each for each in free if each.is_quantity]
    if x is None and (kind == "scatter" or (not labels and len(table.rows) > 1)) and len(numbers) > (not y):
        x, kind = numbers.pop(0), kind or "scatter"
    x = x or (labels.pop(0) if labels else None)
    y = y or _alike(numbers or [each for each in labels if each.kind == "number"][-1:])
    labels = [each for each in labels if each not in y]
    _check_numbers(table, y)

    keys = [each for each in (x, series) if each]
    for each in labels if kind != "scatter" else ():
        if _distinct(table, [*keys, each]) > _distinct(table, keys):
            keys.append(each)
    rest = [each for each in keys if each not in (x, series)]
    if rest and series is None and kind != "pie":
        series, y = rest.pop(0), y if "y" in asked else y[:1]
    if kind in ("pie", "heatmap") and x and "y" not in asked and (series or kind == "pie"):
        y = y[:1]
    names = {each.name: each for each in table.columns}
    if kind is None and {"expected", "score"} <= names.keys():
        kind = "bar"  # A list of anomalies. A line would pass over the usual days between them.
    if kind is None:
        in_time = x and x.kind in ("date", "time") and not rest and _distinct(table, [x]) > _MOST_BARS_IN_TIME
        kind = ("line" if _distinct(table, keys) > 0.9 * len(table.rows) else "scatter") if in_time else "bar"
    for each in y:
        each.unit = each.unit or asked.get("unit", "")
    axis = [x, *rest] if x else []
    flag = names.get("anomaly")
    used = table.only([*axis, *y, *filter(None, (series, flag))])
    return Chart(table=used, kind=kind, x=axis, y=y, series=series, flag=flag, title=title)


def _rank(table: Table, column: Column) -> tuple[bool, bool, int]:
    """Time runs along the axis. Otherwise the column with the most values does, and the other gets colours."""
    count = _distinct(table, [column])
    return column.kind not in ("date", "time") or count < 2, column.kind == "number", -count


def _distinct(table: Table, columns: list[Column]) -> int:
    return len(set(zip(*map(table.values, columns), strict=True)))


def _alike(numbers: list[Column]) -> list[Column]:
    """Numbers share an axis only if they are known to share a unit."""
    if not numbers:
        return []
    first, *others = numbers
    if first.name == "contribution":  # Of a root cause analysis, whose other figures only support it.
        return [first]
    if yardsticks := [each for each in others if each.is_yardstick and each.unit == first.unit]:
        return [yardsticks[0], first]
    return [
        first,
        *(each for each in others if first.unit and each.unit == first.unit and each.name not in _DERIVED),
    ][:4]


def _check_numbers(table: Table, y: list[Column]) -> None:
    numeric = tuple(each.name for each in table.columns if each.kind == "number")
    if table.rows and (not y or any(each.kind != "number" for each in y)):
        advice = "Name one of those accepted." if numeric else "Aggregate first, such as by counting rows."
        raise Invalid(
            Fault("not_a_number", f"A chart needs a column of numbers for y. {advice}", "y", numeric)
        )
    if len(units := {each.unit for each in y}) > 1:
        listed = " and ".join(sorted(unit or "none" for unit in units))
        message = f"These columns have different units ({listed}). Make one chart for each."
        raise Invalid(Fault("mixed_units", message, "y"))
