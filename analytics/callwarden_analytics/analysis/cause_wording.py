"""The columns and the summary of a root cause analysis."""

from typing import Any

from callwarden_analytics.analysis.wording import change_unit, figure, spoken, words
from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.tooling import outputs


def columns(metric: Metric) -> list[dict[str, Any]]:
    unit = change_unit(metric)
    split = [figure("rate_effect", "From rates", unit), figure("mix_effect", "From mix", unit)]
    return [
        words("segment", "Segment"),
        figure("contribution", "Contribution to the change", unit),
        outputs.percent_column("share_of_change", "Share of the change"),
        outputs.metric_column(metric, "DOUBLE"),
        figure("baseline", f"{outputs.label_of(metric)}, baseline", metric.unit),
        *(split if metric.kind == "ratio" else []),
        words("kind", "Kind"),
    ]


def summary(metric: Metric, totals: dict[str, dict[str, Any]], rows: list[list[Any]]) -> str:
    said = {name: spoken(each["value"] or 0, each["unit"]) for name, each in totals.items()}
    change, growth = totals["change"]["value"], totals["change_percent"]["value"]
    moved = (
        f"{'rose' if change > 0 else 'fell'}{f' {abs(growth):.1f}%' if growth else ''}, from {said['baseline']} to"
        if change
        else "stayed at"
    )
    sentences = [f"{outputs.label_of(metric)} {moved} {said['value']}."]
    for label, effect, share, *_, kind in rows:
        amount = spoken(effect, change_unit(metric)) + (f", {abs(share):.0f}% of the change" if share else "")
        if kind in ("cause", "offset"):
            sentences.append(
                f"{label} {'accounts for' if kind == 'cause' else 'went the other way, by'} {amount}."
            )
    if change and all(row[-1] != "cause" for row in rows):
        sentences.append(
            "No segment stands out as its cause: the change is spread widely, or is within the usual scatter."
        )
    if metric.kind == "ratio":
        sentences.append(
            f"Rates within segments account for {said['rate_effect']}, and their mix for {said['mix_effect']}."
        )
    return " ".join(sentences)
