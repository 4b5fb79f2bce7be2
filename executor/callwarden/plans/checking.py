"""Checks a plan whole, for the caller who is to run it."""

import dataclasses
import functools
from dataclasses import dataclass, field

from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.plans import format as form
from callwarden.plans import resuming
from callwarden.plans.evaluator import Evaluator
from callwarden.plans.format import Json, PlanAction
from callwarden.plans.graph import graph_of
from callwarden.plans.literals import literal_faults
from callwarden.registry.tool import Tool
from callwarden.search import pair
from callwarden.validation.schema import MAX_FAULTS
from callwarden_policy.errors import Denied, Fault, Invalid

_MAX_UNKNOWN_TOOLS = 5
"""No more are looked up, since each costs a search of the catalogue."""
_NO_STEPS = Fault("missing_field", "Give the plan's steps.", "steps")
_NOT_AVAILABLE = Fault(
    "step_not_allowed", "This tool needs another that is not available to you now. Tell the user."
)


@dataclass
class Checked:
    """All that running a plan needs. It is the task's payload, and stays with the call for a later resume."""

    plan: Json
    input: Json | None = None
    uses: dict[str, list[list[str]]] = field(default_factory=dict)
    needs: dict[str, list[str]] = field(default_factory=dict)
    resumes: str = ""
    finished: dict[str, list[str]] = field(default_factory=dict)
    """The calls of the steps that an earlier attempt finished."""
    earlier: list[list[str]] = field(default_factory=list)
    """Every call of earlier attempts: its step, a digest of what was asked, and its id."""
    earlier_ids: list[str] = field(default_factory=list)


async def check(call: Call, pipeline: Pipeline, evaluator: Evaluator) -> Checked:
    assert isinstance(call.tool.action, PlanAction)
    given, is_published = call.arguments, call.tool.action.plan is not None
    if call.tool.action.plan:
        checked = Checked(call.tool.action.plan, given)
    elif given.get("steps") or given.get("resume"):
        steps = [form.normalised(step) for step in given.get("steps", ())]
        checked = Checked({"steps": steps} | ({"result": given["result"]} if "result" in given else {}))
    else:
        raise Invalid(_NO_STEPS)

    tools: dict[str, Tool | Invalid | Denied] = {}

    async def find(name: str) -> Tool | Invalid | Denied:
        if name not in tools:
            refusals = [each for each in tools.values() if not isinstance(each, Tool)]
            if len(refusals) >= _MAX_UNKNOWN_TOOLS:
                return Invalid()
            tools[name] = await _tool(call, pipeline, name, is_published)
        return tools[name]

    revised = set[str]()
    if not is_published:
        for step in checked.plan["steps"]:
            if "tool" in step and isinstance(tool := await find(step["tool"]), Tool):
                step["tool"] = tool.name
        if given.get("resume"):
            revised = await resuming.take_over(call, checked, pipeline.release)

    describe = functools.partial(evaluator.run, call.caller.tenant, call.caller.scope, "describe")
    inputs = None if checked.input is None else [*checked.input, *call.tool.parameters.known]
    graph = await graph_of(checked.plan, inputs, describe)
    faults = list(resuming.unsettling(checked, revised, graph.needs))
    is_denied = False
    for index, step in enumerate(checked.plan["steps"]):
        if "tool" not in step or step["id"] in checked.finished:
            continue
        if len(faults) >= MAX_FAULTS:
            break
        if isinstance(tool := await find(step["tool"]), Tool):
            faults += () if is_published else literal_faults(step, f"steps[{index}]", tool)
        elif is_published:
            raise Denied(_NOT_AVAILABLE)
        else:
            faults += (dataclasses.replace(each, field=f"steps[{index}].tool") for each in tool.faults)
            is_denied |= isinstance(tool, Denied)

    if faults := faults + graph.faults:
        raise (Denied if is_denied else Invalid)(*faults[:MAX_FAULTS])
    checked.uses, checked.needs = graph.uses, graph.needs
    return checked


async def _tool(call: Call, pipeline: Pipeline, name: str, is_published: bool) -> Tool | Invalid | Denied:
    """The pipeline's own answer, which is the same for a hidden tool as for one that does not exist."""
    if name in (form.RUN_PLAN, *pair.NAMES) and name not in call.catalogue.tools:
        return Invalid(Fault("nested_plan", f"A step cannot call {name}. Name the tool to run."))
    only = None if is_published else call.request.only
    asking = Call(call.caller, Request(name, only=only, published=not is_published), call.catalogue)
    try:
        await pipeline.authority.find(asking)
    except (Invalid, Denied) as error:
        return error
    return asking.tool
