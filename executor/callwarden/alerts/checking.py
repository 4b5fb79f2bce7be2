"""Checks a whole rule before it is stored, by preparing and judging the calls that it will make."""

import importlib.util
from dataclasses import replace

from pydantic_core import to_json

from callwarden.alerts import schedule
from callwarden.alerts.rule import Json, Rule
from callwarden.bi.action import AnalyticsAction
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden_policy.errors import Denied, Failed, Fault, Invalid

_EXACT = ("model", "filters", "time_dimension", "dimensions")
"""The period and the baseline keep their words."""
_WRITERS = {"pdf": "fpdf", "excel": "xlsxwriter"}
_NEEDS_KEY = Fault(
    "alert_needs_key",
    "An alert runs with its creator's current rights, and a token's cannot be looked up later. Tell the user to "
    "create it with an API key, or to ask the operator for alerts.token_days.",
)
_NO_ADDRESS = Fault(
    "no_public_url", "A report's link needs public_url in callwarden.yaml. Tell the operator.", "report"
)
_NOT_AS_APPROVED = Fault(
    "approval_void",
    "The rule's names mean something else than when it was held, so it was not made. Call again.",
)


async def exact_rule(call: Call, pipeline: Pipeline) -> Json:
    rule, settings = Rule(call.arguments), call.catalogue.settings
    if not (call.caller.key_id or settings.alerts.token_days):
        raise Denied(_NEEDS_KEY)
    rule.check()
    schedule.check(rule.given["schedule"], settings.alerts.shortest_seconds)
    if "time_zone" in rule.given:
        schedule.check_zone(rule.given["time_zone"])
    if kind := rule.given.get("report"):
        await _check_report(call, pipeline, kind)
    reading = await _tried(call, pipeline, *rule.reading())
    sending = await _tried(
        call, pipeline, "send_notification", rule.message("Report" if kind else "Alert", "-")
    )

    assert isinstance(reading.tool.action, AnalyticsAction)
    resolved = reading.arguments
    [model] = [each for each in reading.tool.action.models if each.name == resolved["model"]]
    exact = {
        "time_zone": model.time_zone,
        **rule.given,
        **{name: resolved[name] for name in _EXACT if name in resolved},
        "metric": resolved.get("metric") or resolved["metrics"][0],
        "channel": sending.arguments["channel"],
    }
    if call.held and exact != call.validated:
        raise Denied(_NOT_AS_APPROVED)
    return exact


async def _check_report(call: Call, pipeline: Pipeline, kind: str) -> None:
    if not call.catalogue.settings.public_url:
        raise Invalid(_NO_ADDRESS)
    if importlib.util.find_spec(_WRITERS[kind]) is None:
        raise Failed(Fault("extra_missing", f"Ask the operator to run: pip install 'callwarden[{kind}]'"))
    await pipeline.authority.find(Call(call.caller, Request("export_report"), call.catalogue))


async def _tried(call: Call, pipeline: Pipeline, tool: str, arguments: Json) -> Call:
    """Not as a dry run, which would wait for a place while `call` holds one. Its work counts as `call`'s own."""
    trial = Call(call.caller, Request(tool, to_json(arguments).decode(), dry_run=True), call.catalogue)
    trial.usage, trial.queries = call.usage, call.queries
    trial.history = pipeline.ledger.history(call)
    try:
        await pipeline.authority.find(trial)
        trial.arguments = trial.validated = trial.tool.parameters.validate(arguments, call.caller)
        await pipeline.runner.resolve(trial)
    except Invalid as error:
        faults = (
            replace(each, field="metric") if each.field == "metrics[0]" else each for each in error.faults
        )
        raise Invalid(*faults) from None
    if (await pipeline.authority.decide(trial)).effect != "allow":
        message = f"Policy holds this rule's {tool} for approval, so it cannot run unattended. Tell the user."
        raise Denied(Fault("alert_needs_approval", message))
    return trial
