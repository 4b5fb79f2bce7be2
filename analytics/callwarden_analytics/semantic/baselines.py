"""The two periods of a comparison."""

from dataclasses import replace

from callwarden_analytics import periods
from callwarden_analytics.periods import Period
from callwarden_analytics.semantic import times
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.names import folded
from callwarden_policy.errors import Fault, Invalid

_PREVIOUS = {
    *map(folded, ("previous", "previous period", "prior period", "period over period", "环比", "上期"))
}
_YEAR_BEFORE = {
    *map(folded, ("year over year", "year on year", "yoy", "same period last year", "同比", "去年同期"))
}
_BY_UNIT = {
    folded(words): unit
    for unit in ("day", "week", "month", "quarter")
    for words in (f"{unit} over {unit}", f"{unit} on {unit}", f"{unit[0]}o{unit[0]}")
}


def compared(layer: Layer, period: str, baseline: str = "previous period") -> tuple[Period, Period]:
    """Both are cut to the same days if the period is still running. Exact ranges are taken as they are."""
    whole, said = layer.period(period), folded(baseline)
    if times.is_written(baseline):
        return whole, layer.period(baseline, "baseline")
    current = periods.elapsed(whole, layer.today)
    try:
        if said in _PREVIOUS or (_BY_UNIT.get(said), 1) == (whole.unit, whole.count):
            return current, periods.previous(whole, layer.today)
        if said in _YEAR_BEFORE:
            return current, periods.year_before(whole, layer.today)
    except (ValueError, OverflowError):
        raise Invalid(Fault("invalid_period", "No period comes before this one.", "period")) from None
    other = layer.period(baseline, "baseline")
    if not (current.to_date and (other.unit, other.count) == (current.unit, current.count)):
        return whole, other
    return current, replace(other, end=min(other.end, other.start + (current.end - current.start)))
