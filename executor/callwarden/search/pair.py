"""find_tools and call_tool, which stand in for a catalogue that is too large to show a model."""

import dataclasses
import json
from typing import Any

from pydantic_core import to_json

from callwarden.pipeline.authority import Authority, check_stage
from callwarden.pipeline.call import Call
from callwarden.providers.names import published
from callwarden.registry.declaration import Declaration
from callwarden.registry.listing import Listing
from callwarden.registry.tool import Definition, SqlAction, Tool
from callwarden.search.finder import DEFAULT_LIMIT, MAX_LIMIT, Finder
from callwarden_policy.errors import Fault, Invalid

FIND, CALL = "find_tools", "call_tool"
NAMES = frozenset((FIND, CALL))
_NOTHING_FITS = "No tool fits. Try other words, in the language that the tools are described in."
_TOO_LARGE = (
    "The tools in left_out also fit, but are too large for this reply. Ask for one by its name, with limit 1."
)


def _define(name: str, risk: Any, description: str, required: str, /, **properties: Any) -> Definition:
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [required],
        "additionalProperties": False,
    }
    declared = Declaration(name=name, risk=risk, description=description, parameters=parameters)
    return Definition("built in", declared, SqlAction("list_tables"))  # No runner ever sees the action.


_FIND = _define(
    FIND,
    "read",
    "Find the tools for a task. Returns their names, descriptions and parameters, the best fit first. "
    "Search once for each step of the task, then run a tool with call_tool.",
    "query",
    query={"type": "string", "description": "What the tool should do, such as: refund an order."},
    limit={
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_LIMIT,
        "description": f"How many tools to return; {DEFAULT_LIMIT} if left out.",
    },
)
# A client that reads the risk must assume the worst. Policy sees the real tool's own.
_CALL = _define(
    CALL,
    "critical",
    "Run a tool that find_tools returned.",
    "name",
    name={"type": "string", "maxLength": 256, "description": "The tool's name, as find_tools gave it."},
    arguments={
        "type": ["object", "string", "null"],
        "description": "Arguments that fit the tool's parameters, as an object or as its JSON text.",
    },
)
LISTINGS = (_FIND.listing, dataclasses.replace(_CALL.listing, reaches_outside=True))


async def answers(call: Call, authority: Authority, finder: Finder) -> bool:
    """Ends a call of find_tools. A call of call_tool becomes a call of the real tool, and goes on."""
    if call.held:
        return False
    if call.request.tool == CALL and await _is_ours(call, authority):
        authority.check_enabled(call)
        _unwrap(call)
    if call.request.tool == FIND and await _is_ours(call, authority):
        await _find(call, authority, finder)
        return True
    return False


async def _is_ours(call: Call, authority: Authority) -> bool:
    own = call.catalogue.tools.get(call.request.tool)
    return not (own and await authority.usable(call.caller, call.catalogue, [own]))


def _unwrap(call: Call) -> None:
    _, repaired, call.repairs = _CALL.parameters.read(call.request.arguments)
    given = _CALL.parameters.validate(repaired, call.caller)
    if given["name"] == CALL:
        raise Invalid(Fault("nested_call", "Give the name of the tool to run, from find_tools.", "name"))
    arguments = given.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    call.request = dataclasses.replace(call.request, tool=given["name"], arguments=text)


async def _find(call: Call, authority: Authority, finder: Finder) -> None:
    call.found = Tool(_FIND, call.catalogue.settings)
    authority.check_enabled(call)
    check_stage(call)
    call.sent, repaired, repairs = _FIND.parameters.read(call.request.arguments)
    call.result.repairs = call.repairs = call.repairs + repairs
    call.arguments = call.validated = _FIND.parameters.validate(repaired, call.caller)
    query, limit = call.arguments["query"], call.arguments.get("limit", 0)
    tools = await finder.search(call.caller, query, limit, call.request.only)
    call.result.status = "ok"
    if call.request.dry_run:
        call.result.arguments = call.arguments
    else:
        named = {
            published(tool.name) if call.request.published else tool.name: tool.listing for tool in tools
        }
        call.result.output = _reply(named, call.request.max_output_bytes)


def _reply(tools: dict[str, Listing], budget: int) -> bytes:
    """A part of a schema is of no use, so a definition fits whole or is left out."""
    if not tools:
        return to_json({"tools": [], "advice": _NOTHING_FITS})
    shown: list[dict[str, Any]] = []
    left_out = list(tools)
    longest = sorted(left_out, key=len)[-DEFAULT_LIMIT:]
    room = budget - len(to_json({"tools": [], "left_out": longest, "advice": _TOO_LARGE}))
    for name, each in tools.items():
        definition = {"name": name, "description": each.description, "parameters": each.input_schema}
        if (size := len(to_json(definition)) + 1) <= room:
            room -= size
            shown.append(definition)
            left_out.remove(name)
    if not left_out:
        return to_json({"tools": shown})
    return to_json({"tools": shown, "left_out": left_out[:DEFAULT_LIMIT], "advice": _TOO_LARGE})
