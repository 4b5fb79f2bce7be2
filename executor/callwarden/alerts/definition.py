"""The alert tools exist where there is a model, for the tenants that have a channel for agents."""

from typing import Any

from callwarden.alerts.action import AlertAction
from callwarden.alerts.rule import CONDITIONS
from callwarden.registry.declaration import Declaration
from callwarden.registry.tool import Definition, Tool
from callwarden.workspace.settings import Settings
from callwarden_analytics.tooling import parameters as shared
from callwarden_analytics.tooling.parameters import closed, text

_BUILT_ON = {
    "aggregate_metric": "analytics",
    "compare_periods": "analytics",
    "export_report": "analytics",
    "send_notification": "notification",
}
_RULE = closed(
    {
        "name": text("A short title in the user's language, which heads each message.")
        | {"minLength": 1, "maxLength": 100},
        "metric": shared.METRIC,
        **shared.SCOPE,
        "period": text(
            'The time period in the user\'s own words, read afresh at each check: "yesterday", "past 7 days", '
            '"month to date", "上周". Do not work out dates yourself.'
        ),
        "condition": {
            "type": "string",
            "enum": list(CONDITIONS),
            "description": "When to notify. above and below test the value; the others test its change from "
            "baseline, and hold from threshold on. Leave it out for a report.",
        },
        "threshold": {
            "type": "number",
            "description": "With condition. In percent for rises_by_percent and falls_by_percent, otherwise "
            "in the metric's own unit. A fall is written as a positive number.",
        },
        "baseline": text(
            'For a change, or a report that compares: "previous_period" (used for a change if left out), '
            '"year_over_year", or another period.'
        ),
        "report": {
            "type": "string",
            "enum": ["pdf", "excel"],
            "description": "Instead of condition: send a link to such a file at every scheduled time.",
        },
        "dimensions": shared.names("For a report: dimensions to group by, from describe_model.", 8),
        "grain": shared.GRAIN | {"description": "For a report: one row for each such span of time."},
        "schedule": text(
            'When to run, as cron (minute, hour, day, month, weekday): "0 9 * * *" is daily at 9:00, '
            '"30 8 * * MON" weekly, "0 9 1 * *" monthly, "0 * * * *" hourly.'
        )
        | {"maxLength": 200},
        "time_zone": text("The schedule's zone, such as Asia/Shanghai. The model's if left out.")
        | {"maxLength": 64},
        "channel": text("A channel's name. Needed only if you have more than one."),
    },
    "name",
    "metric",
    "period",
    "schedule",
)
_TOOLS: dict[AlertAction, dict[str, Any]] = {
    AlertAction("create"): {
        "name": "create_alert",
        "description": "Watch a business metric on a schedule, and notify the team once when it crosses a "
        "threshold or changes sharply; or subscribe to a recurring report. It runs until it is deleted. For a "
        "message right now use send_notification.",
        "risk": "low",
        "parameters": _RULE,
        # The tool finds its own repeats. A replay could name an alert that has been deleted since.
        "repeatable": True,
        "idempotent": True,
    },
    AlertAction("list"): {
        "name": "list_alerts",
        "description": "List the scheduled alerts and report subscriptions, each with its id, state and next time.",
        "risk": "read",
        "parameters": closed({}),
    },
    AlertAction("delete"): {
        "name": "delete_alert",
        "description": "Delete a scheduled alert or report subscription, so that it sends nothing more.",
        "risk": "low",
        "parameters": closed({"id": text("The alert's id, from list_alerts.")}, "id"),
    },
}


def add_tools(tools: dict[str, Tool], settings: Settings) -> None:
    if any(name not in tools or tools[name].action.kind != kind for name, kind in _BUILT_ON.items()):
        return
    for action, declared in _TOOLS.items():
        declaration = Declaration(category="collaboration", roles=settings.alerts.roles, **declared)
        tool = Tool(Definition("built in", declaration, action), settings)
        tool.steps = (tools["aggregate_metric"], tools["send_notification"])  # It is hidden with either.
        tools.setdefault(tool.name, tool)
