from typing import Any

from callwarden_analytics.tooling import parameters as shared
from callwarden_analytics.tooling.parameters import closed, names, text
from callwarden_analytics.tooling.spec import Spec

LISTED_ANOMALIES = 10


def _tool(name: str, display_name: str, description: str, parameters: dict[str, Any]) -> Spec:
    module = f"{__package__}.{name}"
    return Spec(name, description, parameters, module, "analysis", display_name, template="analysis")


def _count(description: str, least: int, most: int, **default: int) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": most, **default, "description": description}


def _choice(description: str, default: str, *others: str) -> dict[str, Any]:
    return {"type": "string", "enum": [default, *others], "default": default, "description": description}


_GRAIN = shared.GRAIN | {
    "default": "day",
    "description": "The span of time that one point of the series covers.",
}
_BASELINE = '"previous_period" (环比), "year_over_year" (同比), or another period in the user\'s words.'

TOOLS = [
    _tool(
        "detect_anomaly",
        "Detect anomalies",
        "Find unusual spikes, dips, outliers, changes of level and gaps in a metric over time, allowing for its "
        "trend and its daily, weekly or yearly pattern. Returns the anomalies, strongest first, with the actual "
        "and expected values. To learn why one happened, use root_cause_analysis.",
        closed(
            {
                "metric": shared.METRIC,
                "grain": _GRAIN,
                **shared.SCOPE,
                "sensitivity": _choice("high finds more, with more false alarms.", "normal", "low", "high"),
                "limit": _count("The most anomalies to list.", 1, 1000, default=LISTED_ANOMALIES),
                "table": _choice(
                    "What the rows are. series gives every point with its expected value, for a line chart.",
                    "anomalies",
                    "series",
                ),
            },
            "metric",
        ),
    ),
    _tool(
        "find_correlation",
        "Find correlations",
        "Test whether metrics move together over time, or one leads another, such as advertising and sales. A "
        "shared trend or season does not count. Returns each correlation with its lag, sample size and "
        "statistical significance.",
        closed(
            {
                "metrics": names(
                    "Metrics from describe_model. The first is tested against each of the others.", 10, 2
                ),
                "grain": _GRAIN,
                **shared.SCOPE,
                "max_lag": _count(
                    "The longest delay to try either way, as a number of grains (days, if the grain is day). "
                    "If left out, up to 14 points, and a tenth of the series at most.",
                    0,
                    400,
                ),
            },
            "metrics",
        ),
    ),
    _tool(
        "segment_analysis",
        "Analyse segments",
        "Profile a metric across segments, such as regions, customer groups or their combinations: each one's "
        "value, share, cumulative share, ABC (Pareto) class and index against the average, and how concentrated "
        "the whole is. With baseline, also each one's growth.",
        closed(
            {
                "metric": shared.METRIC,
                "dimensions": names("Dimensions whose values, together, make a segment.", 4, 1),
                **shared.SCOPE,
                "baseline": text(f"With period, what to measure growth against: {_BASELINE}"),
                "limit": _count("The most segments to list; the others share one row.", 1, 1000, default=20),
            },
            "metric",
            "dimensions",
        ),
    ),
    _tool(
        "root_cause_analysis",
        "Find the root cause",
        "Explain why a metric rose, fell or dropped between two periods. Searches dimensions and their "
        "combinations for the segments that drove the change, and returns their contributions, which add up to "
        "it. For a ratio or average it separates a shift in mix from a change in rates.",
        closed(
            {
                "metric": shared.METRIC,
                **shared.SCOPE,
                "baseline": text(f"What to compare with, if not the previous period: {_BASELINE}"),
                "dimensions": names("Dimensions to search. If left out, those with the fewest values.", 8, 1),
            },
            "metric",
            "period",
        ),
    ),
]
