"""What a plan may say."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

type Json = dict[str, Any]

RUN_PLAN = "run_plan"
MAX_STEPS = 100
MAX_ITERATIONS, DEFAULT_ITERATIONS = 1000, 100
MAX_CALLS = 2000
MAX_PARALLEL = 8
MAX_EXPRESSIONS = 1000

DESCRIPTION = (
    "Run several tool calls in one request, where later calls use the outputs of earlier ones. "
    "In any text, ${...} is a CEL expression, and a step's id stands for its output: ${customer.email}. "
    "A text that is one expression keeps the value's type. steps.ID.call_id is a step's call id. "
    "For a table, records(t) gives its rows as objects and column(t, 'name') one column; "
    "there are also size, sum, avg, min, max and round. "
    "A step waits for the steps that it names; all others run in parallel. "
    "The whole plan is checked first. If a step fails, the error says what finished and how to go on."
)
_ID = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_]{0,63}$"}
_STEP = {
    "id": _ID | {"description": "The name by which other steps use this one's output."},
    "tool": {"type": "string", "maxLength": 256, "description": "The tool to call."},
    "arguments": {"type": "object", "description": "The tool's arguments."},
    "value": {
        "description": "Instead of a tool: a value to compute, such as ${sum(column(sales, 'total'))}."
    },
    "if": {
        "type": ["string", "boolean"],
        "description": "A condition. If it is false, the step is skipped, and so are the steps that need it.",
    },
    "after": {"type": "array", "items": _ID, "maxItems": MAX_STEPS, "description": "More steps to wait for."},
    "join": {"type": "boolean", "description": "Run even after skipped steps. Their outputs are null."},
    "for_each": {
        "type": ["string", "array"],
        "description": "A list or a table. The tool is called for each ${item}; the output is a list.",
    },
    "while": {
        "type": "string",
        "description": "Call again while this holds for the latest output, such as ${output.cursor != null}.",
    },
    "next": {
        "type": "object",
        "description": 'With while: the arguments that change, such as {"cursor": "${output.cursor}"}.',
    },
    "merge": {
        "type": "string",
        "description": "In a loop: the list or table to take from each output and join, such as ${output.items}.",
    },
    "max_iterations": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_ITERATIONS,
        "description": f"A loop that needs more calls fails; {DEFAULT_ITERATIONS} if left out.",
    },
    "parallel": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_PARALLEL,
        "description": f"With for_each: how many calls at a time; {MAX_PARALLEL} if left out.",
    },
}
_PLAN = {
    "steps": {
        "type": "array",
        "minItems": 1,
        "maxItems": MAX_STEPS,
        "items": {"type": "object", "properties": _STEP, "required": ["id"], "additionalProperties": False},
    },
    "result": {"description": "What to return. If left out, the outputs that no other step uses."},
}
_RESUME = {
    "type": "string",
    "maxLength": 256,
    "description": "The call_id of a plan that failed. Its finished steps can be used, and do not run again.",
}
PUBLISHED_SCHEMA = {
    "type": "object",
    "properties": _PLAN,
    "required": ["steps"],
    "additionalProperties": False,
}
SCHEMA = {"type": "object", "properties": _PLAN | {"resume": _RESUME}, "additionalProperties": False}

_WHOLE = ("if", "for_each", "while", "merge")
_TEMPLATES = (*_WHOLE, "arguments", "next", "value")


@dataclass(frozen=True)
class PlanAction:
    kind: ClassVar = "plan"
    plan: Json | None = None
    """None when the caller writes the plan."""


def normalised(step: Json) -> Json:
    """Where only an expression makes sense, its ${} may be left out."""
    bare = [key for key in _WHOLE if isinstance(step.get(key), str) and "${" not in step[key]]
    return step | {key: f"${{{step[key]}}}" for key in bare}


def must_be_whole(key: str, field: str) -> bool:
    return key in _WHOLE and field.endswith(key)


def templates(step: Json) -> Iterator[tuple[str, Any]]:
    return ((key, step[key]) for key in _TEMPLATES if key in step)


def texts(template: Any, field: str) -> Iterator[tuple[str, str]]:
    """Each text that has an expression, with its place."""
    if isinstance(template, dict):
        for name, each in template.items():
            yield from texts(each, f"{field}.{name[:200]}" if field else name[:200])
    elif isinstance(template, list):
        for index, each in enumerate(template):
            if each and isinstance(each, dict | list | str):
                yield from texts(each, f"{field}[{index}]")
    elif isinstance(template, str) and "${" in template:
        yield field, template


def is_loop(step: Json) -> bool:
    return "for_each" in step or "while" in step


def most_calls(step: Json) -> int:
    if isinstance(step.get("for_each"), list):
        return len(step["for_each"])
    return step.get("max_iterations", DEFAULT_ITERATIONS) if is_loop(step) else int("tool" in step)
