"""Plans as tools: `run_plan`, and those that a workspace publishes."""

import dataclasses
import functools
import re
from collections.abc import Iterator

from callwarden.plans import format as form
from callwarden.plans.evaluator import Evaluator
from callwarden.plans.format import Json, PlanAction
from callwarden.plans.graph import graph_of
from callwarden.plans.literals import literal_faults
from callwarden.registry.declaration import Declaration, YamlDeclaration
from callwarden.registry.tool import Definition, Tool
from callwarden.validation.schema import Schema
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import CallError, SetupError, did_you_mean, nearest
from callwarden_policy.opa.answers import Risk

_TIERS: tuple[Risk, ...] = ("read", "low", "high", "critical")
_INPUT = re.compile(r"\$\{\s*input\.(\w+)[\w.\[\]]*\s*\}")

# Each step's own record shows its arguments, as far as its tool allows.
RUN_PLAN = Definition(
    "built in",
    Declaration(
        name=form.RUN_PLAN,
        risk="low",
        description=form.DESCRIPTION,
        parameters=form.SCHEMA,
        sensitive=("steps", "result"),
    ),
    PlanAction(),
)
LISTING = dataclasses.replace(RUN_PLAN.listing, risk="critical", reaches_outside=True)
"""A client that reads the risk must assume the worst. Policy sees each step's own."""


async def published(place: str, declared: YamlDeclaration, evaluator: Evaluator) -> PlanAction:
    assert declared.plan is not None
    for key in ("sources", "egress", "secrets", "cache_seconds", "idempotent"):
        if getattr(declared, key):
            raise SetupError(f"{place}: a plan has only what its steps' tools have, so leave out {key}")
    if not (faults := Schema(form.PUBLISHED_SCHEMA).faults(declared.plan)):
        plan = declared.plan | {"steps": list(map(form.normalised, declared.plan["steps"]))}
        inputs = list(declared.parameters.get("properties", ()))
        try:
            graph = await graph_of(plan, inputs, functools.partial(evaluator.run, "", "", "describe"))
        except CallError as error:
            raise SetupError(f"{place}: {error}") from None
        if not (faults := graph.faults):
            return PlanAction(plan)
    raise SetupError("\n".join(f"{place}: plan.{fault.field}: {fault.message}" for fault in faults))


def link(tools: dict[str, Tool], settings: Settings) -> list[str]:
    """Joins each published plan with its steps' tools. One that does not fit them is left out, with a reason."""
    problems, known = [], dict(tools)
    for name, tool in known.items():
        if isinstance(tool.action, PlanAction) and tool.action.plan:
            steps = tool.action.plan["steps"]
            if faults := list(_misfits(tool, steps, known)):
                problems += [f"{tool.definition.place}: {name}: {fault}" for fault in faults]
                del tools[name]
            else:
                called = [(step, known[step["tool"]]) for step in steps if "tool" in step]
                tools[name] = _linked(tool.definition, called, settings)
    return problems


def _misfits(tool: Tool, steps: list[Json], known: dict[str, Tool]) -> Iterator[str]:
    for index, step in enumerate(steps):
        if (name := step.get("tool")) is None:
            continue
        if name not in known and name != form.RUN_PLAN:
            yield f"there is no tool {name!r}.{did_you_mean(nearest(name, known))}"
        elif name not in known or isinstance(known[name].action, PlanAction):
            yield f"{name} is a plan, which a published plan may not call"
        elif tool.declaration.risk == "read" and known[name].declaration.risk != "read":
            yield f"{name} has side effects, so the plan's risk must be low or higher"
        else:
            faults = literal_faults(step, f"steps[{index}]", known[name])
            yield from (f"plan.{fault.field}: {fault.message}" for fault in faults)


def _linked(definition: Definition, called: list[tuple[Json, Tool]], settings: Settings) -> Tool:
    declared = definition.declaration
    names = set(declared.parameters.get("properties", ()))
    secret = {name for step, tool in called for name in _secret_inputs(step, tool, names)}
    if added := sorted(secret - set(declared.sensitive)):
        changed = declared.model_copy(update={"sensitive": (*declared.sensitive, *added)})
        definition = dataclasses.replace(definition, declaration=changed)
    linked = Tool(definition, settings)
    linked.steps = tuple(dict.fromkeys(tool for _, tool in called))
    linked.listing = dataclasses.replace(
        linked.listing,
        risk=max((declared.risk, *(tool.declaration.risk for tool in linked.steps)), key=_TIERS.index),
        reaches_outside=any(tool.listing.reaches_outside for tool in linked.steps),
    )
    return linked


def _secret_inputs(step: Json, tool: Tool, names: set[str]) -> Iterator[str]:
    """Those that a sensitive argument may be made of. Past a plain reference, that is any of them."""
    for key in ("arguments", "next"):
        for name, template in step.get(key, {}).items():
            if tool.parameters.redact({name: None}, lambda _: True)[name]:
                for _, text in form.texts(template, ""):
                    yield from names if "${" in _INPUT.sub("", text) else _INPUT.findall(text)
