from typing import Any

import numpy as np

from callwarden_analytics.analysis import series
from callwarden_analytics.analysis.fetching import announced, most_points
from callwarden_analytics.analysis.methods import correlation
from callwarden_analytics.analysis.methods.baseline import usual_step
from callwarden_analytics.analysis.methods.numbers import Floats
from callwarden_analytics.analysis.wording import figure, result, rounded, words
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

_LEVEL = 0.05
_USUAL_LAGS = 14
_NOTES = (
    "correlation is of what remains without trend, season and each series' own past; raw_correlation is of the "
    "values as they are, at no lag. p_value allows for every lag and metric tried. A correlation shows no cause."
)


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = resolve(ctx, arguments)
    if len(exact["metrics"]) < 2:
        raise Invalid(Fault("invalid_value", "These names mean one metric. Give two or more.", "metrics"))
    return announced(ctx, exact)


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    fetched = series.fetch(ctx, layer, question)
    axis, fewest = fetched.axis, min(int(np.isfinite(each).sum()) for each in fetched.values)
    if fewest < correlation.LEAST_POINTS:
        raise series.too_few(fewest, correlation.LEAST_POINTS, axis)
    step = usual_step(fetched.ticks)
    first, *others = evened = _evenly_spaced(fetched, step, 10 * most_points(ctx))
    cycle = max(
        (each for each in axis.seasons if each % step == 0 and 2 * step <= each <= fewest * step / 2),
        default=0,
    )
    most = arguments["max_lag"] // step if "max_lag" in arguments else min(_USUAL_LAGS, fewest // 10)
    target, *fresh = (correlation.surprises(each, cycle // step) for each in evened)
    links = [correlation.links(target, each, min(most, fewest // 2)) for each in fresh]
    if not all(links):
        raise series.too_few(fewest, max(fewest + 1, target.spent + 5), axis)
    rows: list[list[Any]] = []
    for name, values, tried in zip(question.metrics[1:], others, links, strict=True):
        best = min(tried, key=lambda each: (each.p_value, -abs(each.correlation), abs(each.lag)))
        p_value = min(1.0, best.p_value * sum(map(len, links)))
        figures = (
            round(best.correlation, 3),
            best.lag * step,
            rounded(p_value, 2),
            p_value < _LEVEL,
            best.pairs,
        )
        rows.append([name, *figures, round(best.independent), round(correlation.pearson(first, values), 3)])
    rows.sort(key=lambda row: (row[3], -abs(row[1])))
    columns = [
        words("metric", "Metric"),
        figure("correlation", "Correlation", "r"),
        figure("lag", f"Comes before {question.metrics[0]} by", f"{axis.noun}s", "BIGINT"),
        figure("p_value", "p-value", "probability"),
        words("significant", "Significant", "BOOLEAN"),
        figure("sample_size", "Sample size", "pairs", "BIGINT"),
        figure("effective_sample_size", "Effective sample size", "pairs", "BIGINT"),
        figure("raw_correlation", "Raw correlation", "r"),
    ]
    season = axis.seasons.get(cycle)
    unseasoned = (
        ["The series is too short to take out a season, which takes two cycles."]
        if axis.seasons and not season
        else []
    )
    return result(
        " ".join(_sentence(question.metrics[0], row, axis.noun) for row in rows), None, columns, rows
    ) | {
        "target": question.metrics[0],
        "max_lag": {"value": min(most, fewest // 2) * step, "unit": f"{axis.noun}s"},
        "seasonality": season,
        **outputs.about(layer, question, fetched.time_dimensions),
        "notes": [*fetched.notes, *unseasoned, _NOTES],
    }


def _evenly_spaced(fetched: series.Series, step: int, most: int) -> list[Floats]:
    places = np.rint((fetched.ticks - fetched.ticks[0]) / step).astype(np.int64)
    if places[-1] > most:
        raise Invalid(
            Fault(
                "too_many_points",
                "The series is nearly all gaps. Use a longer grain or a shorter period.",
                "grain",
            )
        )
    spaced = np.full((len(fetched.values), places[-1] + 1), np.nan)
    spaced[:, places] = fetched.values
    return list(spaced)


def _sentence(target: str, row: list[Any], noun: str) -> str:
    name, r, lag, p_value, is_significant, pairs, _, raw = row
    evidence = f"r = {r:.2f}, p {'< 0.001' if p_value < 0.001 else f'= {p_value}'}, {pairs:,} pairs"
    if not is_significant:
        seeming = f" Their raw correlation of {raw:.2f} can come from trend, season or chance alone." * (
            abs(raw) >= 0.5
        )
        return f"No link between {name} and {target} is significant ({evidence}).{seeming}"
    when = (
        f"{abs(lag)} {noun}{'s' * (abs(lag) > 1)} {'later' if lag > 0 else 'earlier'}"
        if lag
        else f"in the same {noun}"
    )
    return f"When {name} is unusually high, {target} is {'higher' if r > 0 else 'lower'} {when} ({evidence})."
