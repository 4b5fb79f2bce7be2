"""Checks what can be known of a plan without its tools, and finds which steps need which."""

import graphlib
import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json

from callwarden.plans import format as form
from callwarden.plans.format import Json
from callwarden.validation.schema import MAX_FAULTS
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest
from callwarden_sandbox.expressions.names import KEYWORDS, OF_CEL

RESULT = "result"
EXPRESSION = "\0"
"""Marks the place of each expression in `Graph.around`."""

_LOCAL = {"item": "arguments of a step with for_each", "output": "while, next and merge", "index": "a loop"}
_RESERVED = OF_CEL | KEYWORDS | {*_LOCAL, "input", "steps"}
_NEEDS = {
    "arguments": ("tool",),
    "for_each": ("tool",),
    "while": ("tool",),
    "next": ("while",),
    "parallel": ("for_each",),
    "merge": ("for_each", "while"),
    "max_iterations": ("for_each", "while"),
}


@dataclass
class Graph:
    uses: dict[str, list[list[str]]] = field(default_factory=dict)
    """For each template, such as `alert.if`: the names in it, with the step's id if the name is `steps`."""
    needs: dict[str, list[str]] = field(default_factory=dict)
    around: dict[str, str] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)


async def graph_of(
    plan: Json, inputs: list[str] | None, describe: Callable[[Json], Awaitable[bytes]]
) -> Graph:
    """`inputs` are the parameters of a published plan."""
    steps, graph = plan["steps"], Graph()
    ids = [step["id"] for step in steps]
    misshapen = (fault for index, step in enumerate(steps) for fault in _misshapen(step, index, ids))
    graph.faults += itertools.islice(misshapen, MAX_FAULTS)
    if (total := sum(map(form.most_calls, steps))) > form.MAX_CALLS:
        message = f"The plan could make {total} calls, and may make {form.MAX_CALLS}. Lower max_iterations."
        graph.faults.append(Fault("plan_too_large", message, "steps"))
    found = [
        (step, key, *text)
        for index, step in enumerate(steps)
        for key, template in form.templates(step)
        for text in form.texts(template, f"steps[{index}].{key}")
    ] + [({}, RESULT, *text) for text in form.texts(plan.get(RESULT), RESULT)]
    if sum(text.count("${") for *_, text in found) > form.MAX_EXPRESSIONS:
        raise Invalid(Fault("plan_too_large", f"A plan may have {form.MAX_EXPRESSIONS} expressions."))

    graph.needs = {step["id"]: [each for each in step.get("after", ()) if each in ids] for step in steps}
    described = from_json(await describe({"texts": [text for *_, text in found]})) if found else []
    for (step, key, place, _), about in zip(found, described, strict=True):
        if "error" in about:
            graph.faults.append(Fault("invalid_expression", about["error"], place))
            continue
        graph.around[place] = about["around"]
        if form.must_be_whole(key, place) and about["around"] != EXPRESSION:
            message = f"{key} must be one expression. Put all of it inside one ${{...}}."
            graph.faults.append(Fault("invalid_expression", message, place))
        uses = graph.uses.setdefault(f"{step['id']}.{key}" if step else RESULT, [])
        for name, member in about["uses"]:
            if len(graph.faults) >= MAX_FAULTS:  # Each one costs a search for the nearest name.
                return graph
            use = [name, member if name == "steps" else ""]
            if fault := _unknown(name, member, place, ids, _locals(step, key), inputs):
                graph.faults.append(fault)
            elif use not in uses:
                uses.append(use)
                if step and (needed := use[1] or name) in ids:
                    graph.needs[step["id"]].append(needed)
    graph.needs = {name: list(dict.fromkeys(needed)) for name, needed in graph.needs.items()}
    try:
        graphlib.TopologicalSorter(graph.needs).prepare()
    except graphlib.CycleError as error:
        message = f"Steps wait for each other: {' > '.join(error.args[1])}. To repeat a call, use while."
        graph.faults.append(Fault("plan_cycle", message, f"steps[{ids.index(error.args[1][0])}]"))
    return graph


def _misshapen(step: Json, index: int, ids: list[str]) -> Iterator[Fault]:
    def fault(key: str, message: str) -> Fault:
        return Fault("invalid_step", message, f"steps[{index}].{key}")

    if step["id"] in _RESERVED:
        yield fault("id", f"{step['id']!r} has a meaning in expressions. Give the step another id.")
    if ids.index(step["id"]) != index:
        yield fault("id", f"Two steps have the id {step['id']!r}. Give each its own.")
    if ("tool" in step) == ("value" in step):
        yield fault("tool", "Give a step either a tool or a value.")
    if "for_each" in step and "while" in step:
        yield fault("while", "Give a step either for_each or while.")
    for key, others in _NEEDS.items():
        if key in step and not any(other in step for other in others):
            yield fault(key, f"{key} goes only with {' or '.join(others)}.")
    if form.most_calls(step) > (most := step.get("max_iterations", form.DEFAULT_ITERATIONS)):
        yield fault("for_each", f"There are {form.most_calls(step)} items, and max_iterations is {most}.")
    for name in step.get("after", ()):
        if name not in ids:
            yield _no_such("step", name, ids, f"steps[{index}].after")


def _locals(step: Json, key: str) -> tuple[str, ...]:
    if key in ("while", "next", "merge"):
        return ("output", "index")
    return ("item", "index") if key == "arguments" and "for_each" in step else ()


def _unknown(
    name: str, member: str, place: str, ids: list[str], local: tuple[str, ...], inputs: list[str] | None
) -> Fault | None:
    if name == "steps":
        if not member:
            return Fault("unknown_reference", "Name one step, as in steps.ID.call_id.", place, tuple(ids))
        return None if member in ids else _no_such("step", member, ids, place)
    if name == "input" and inputs is not None:
        return _no_such("parameter", member, inputs, place) if member and member not in inputs else None
    if name in ids or name in local:
        return None
    if name in _LOCAL:
        return Fault("unknown_reference", f"{name} has a value only in {_LOCAL[name]}.", place)
    return _no_such("step", name, ids, place)


def _no_such(what: str, name: str, known: list[str], place: str) -> Fault:
    close = nearest(name, known)
    message = f"The plan has no {what} {name!r}.{did_you_mean(close)}"
    return Fault("unknown_reference", message, place, tuple(known), close)
