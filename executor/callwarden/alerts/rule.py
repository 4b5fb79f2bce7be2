"""What an alert's arguments mean: the call that reads, whether its answer is a breach, and what to say."""

import operator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from callwarden_policy.errors import Failed, Fault, Invalid

type Json = dict[str, Any]

_VALUE, _BASELINE, _CHANGE, _PERCENT = range(4)
"""The columns of compare_periods. aggregate_metric has the first."""
CONDITIONS = {
    # The column, the sign that the threshold takes, the test, and its words.
    "above": (_VALUE, 1, operator.gt, "above {}"),
    "below": (_VALUE, 1, operator.lt, "below {}"),
    "rises_by": (_CHANGE, 1, operator.ge, "a rise of {} or more"),
    "falls_by": (_CHANGE, -1, operator.le, "a fall of {} or more"),
    "rises_by_percent": (_PERCENT, 1, operator.ge, "a rise of {} or more"),
    "falls_by_percent": (_PERCENT, -1, operator.le, "a fall of {} or more"),
}
_ASKED = ("period", "baseline", "filters", "time_dimension", "model", "dimensions", "grain")
_ALL_ROWS = 1_000_000
_LONGEST_FILTERS = 2000
_NO_VALUE = Fault("no_value", "The metric has no number for the period, or there is no growth from nothing.")


@dataclass(frozen=True)
class Rule:
    given: Json

    @property
    def compares(self) -> bool:
        return "baseline" in self.given or self.given.get("condition", "").startswith(("rises", "falls"))

    def check(self) -> None:
        given, condition = self.given, self.given.get("condition")
        is_level = condition in ("above", "below")
        mistakes = [
            (bool(condition) == ("report" in given), "condition", "Give either condition or report."),
            (bool(condition) != ("threshold" in given), "threshold", "Give threshold with condition, only."),
            (is_level and "baseline" in given, "baseline", f"{condition} has no baseline. Leave it out."),
            (
                condition and not is_level and given.get("threshold", 1) <= 0,
                "threshold",
                "Give the size of the rise or fall, as a number above 0.",
            ),
            *(
                (condition and given.get(name), name, f"Only a report takes {name}. Narrow with filters.")
                for name in ("dimensions", "grain")
            ),
            (
                not condition and self.compares and "grain" in given,
                "grain",
                "Give grain or baseline, not both.",
            ),
            (not given["name"].strip(), "name", "Give the alert a name."),
        ]
        if faults := [
            Fault("invalid_value", message, name) for is_made, name, message in mistakes if is_made
        ]:
            raise Invalid(*faults)

    def reading(self) -> tuple[str, Json]:
        given = self.given
        asked = {name: given[name] for name in _ASKED if name in given}
        asked |= {"limit": _ALL_ROWS} if "report" in given else {}
        if self.compares:
            return "compare_periods", asked | {"metric": given["metric"]}
        return "aggregate_metric", asked | {"metrics": [given["metric"]]}

    def message(self, heading: str, text: str) -> Json:
        channel = {"channel": self.given["channel"]} if "channel" in self.given else {}
        return {"subject": f"{heading}: {self.given['name']}", "text": text, **channel}

    def is_breached(self, table: Json) -> bool:
        """Raises Failed where there is nothing to test, since that is no recovery."""
        column, sign, test, _ = CONDITIONS[self.given["condition"]]
        found = table["rows"][0][column] if table["rows"] else None
        try:
            return bool(test(Decimal(str(found)), sign * Decimal(str(self.given["threshold"]))))
        except ArithmeticError:
            raise Failed(_NO_VALUE) from None

    def finding(self, table: Json) -> str:
        column, _, _, words = CONDITIONS[self.given["condition"]]
        [row], columns = table["rows"], table["columns"]
        said = [_amount(value, each.get("unit")) for value, each in zip(row, columns, strict=True)]
        lines = [f"{columns[_VALUE]['label']}: {said[_VALUE]} for {days_of(table['period'])}."]
        if self.compares:
            percent = "" if row[_PERCENT] is None else f" ({said[_PERCENT]})"
            lines.append(
                f"Against {said[_BASELINE]} for {days_of(table['baseline'])}, "
                f"a change of {said[_CHANGE]}{percent}."
            )
        if filters := "; ".join(map(_filter, table["filters"])):
            lines.append(f"Where {filters[:_LONGEST_FILTERS]}.")
        threshold = _amount(self.given["threshold"], columns[column].get("unit"))
        lines.append(f"The rule: {words.format(threshold)}. It stays quiet now until it has recovered.")
        return "\n".join(lines)


def days_of(period: Json) -> str:
    days = " to ".join(dict.fromkeys((period["start"], period["last_day"])))
    return f"{days} ({period['time_zone']})"


def _amount(value: float | str, unit: str | None) -> str:
    """Decimals keep every digit. Floating point is rounded for reading."""
    number = Decimal(f"{value:.{12 if abs(value) >= 1000 else 6}g}" if isinstance(value, float) else value)
    return f"{number:,f}{unit}" if unit == "%" else f"{number:,f} {unit or ''}".rstrip()


def _filter(given: Json) -> str:
    values = ", ".join(map(str, given.get("values", ())))
    return f"{given['dimension']} {given['op'].replace('_', ' ')} {values}".rstrip()
