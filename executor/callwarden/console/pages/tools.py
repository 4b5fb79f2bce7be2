"""The catalogue, and trying a call as the person who is signed in."""

import dataclasses
import secrets
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

from callwarden.audit.veil import narrowed
from callwarden.console.arguments import arguments_of, fields_of
from callwarden.console.parts import Refusal
from callwarden.console.text import as_json
from callwarden.console.visit import Page, Visit
from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Request
from callwarden.pipeline.origin import Origin
from callwarden.pipeline.result import Result
from callwarden.registry.tool import Tool

PAGE_SIZE = 100
_OUTPUT_BYTES = 200_000
_CHANGED = "The tool has changed since the form was shown, so nothing was run. Open its page again."


async def _offered(visit: Visit) -> dict[str, Tool]:
    pipeline = visit.core.pipeline
    return {
        tool.name: tool
        for tool in await pipeline.authority.offered(visit.caller, pipeline.reloader.catalogue)
    }


async def visible(visit: Visit) -> dict[str, Tool]:
    """Those who oversee a tenant also see what policy would offer them under any other role."""
    own, pipeline = await _offered(visit), visit.core.pipeline
    catalogue = pipeline.reloader.catalogue
    tools = catalogue.tools
    if not visit.oversees:
        return own
    if visit.caller.is_operator:
        return tools
    roles = {
        "agent",
        *visit.caller.roles,
        *(role for tool in tools.values() for role in tool.declaration.roles),
    }
    as_anybody = dataclasses.replace(visit.caller, roles=tuple(sorted(roles - {"operator"})))
    others = await pipeline.authority.usable(as_anybody, catalogue, list(tools.values()))
    return own | {tool.name: tool for tool, _ in others}


async def _catalogue(visit: Visit) -> Response:
    asked, after = visit.query.get("q", ""), visit.query.get("after", "")
    words = asked.casefold().split()

    def matches(tool: Tool) -> bool:
        shown = tool.listing
        text = " ".join(
            (shown.name, shown.display_name, shown.description, shown.category, shown.risk, *shown.labels)
        )
        return all(word in text.casefold() for word in words)

    found = [tool for name, tool in sorted((await visible(visit)).items()) if name > after and matches(tool)]
    listed = [(tool.listing, _grants(visit, tool)) for tool in found[:PAGE_SIZE]]
    return await visit.page("tools", tools=listed, more=len(found) > PAGE_SIZE, q=asked, after=after)


def _grants(visit: Visit, tool: Tool) -> dict[str, Any] | None:
    if not visit.oversees:
        return None
    facts = tool.facts if visit.tenant is None else narrowed(tool.seen_by(visit.tenant).facts, visit.tenant)
    return facts | {
        "limits": vars(tool.limits),
        "bind": tool.declaration.bind,
        "describes_sources": tool.describes_sources,
    }


async def _named(visit: Visit) -> Tool:
    if tool := (await visible(visit)).get(visit.path["name"]):
        return tool
    raise Refusal(404, "No tool with this name is available to you.")


async def _tool(visit: Visit, **values: Any) -> Response:
    tool = await _named(visit)
    return await visit.page(
        "tool",
        tool=tool.listing,
        grants=_grants(visit, tool),
        may_call=tool.name in await _offered(visit),
        fields=fields_of(tool),
        form=visit.form,
        **values,
    )


async def _try(visit: Visit) -> Response:
    """A tool with side effects is only checked here. It runs when the sealed order comes back."""
    tool = await _named(visit)
    if visit.form.get("version") != tool.version:
        raise Refusal(409, _CHANGED)
    has_effects, arguments = tool.declaration.risk != "read", arguments_of(tool, visit.form)
    key = f"console-{secrets.token_hex(16)}" if has_effects else ""
    only_check = has_effects or visit.form.get("do") != "run"
    result = await _call(visit, Request(tool.name, arguments, key, dry_run=only_check))
    if has_effects and result.status in ("ok", "pending_approval"):
        order = visit.parts.seal(as_json([tool.name, tool.version, arguments, key]), f"order/{visit.ticket}")
        return await visit.page("confirm", tool=tool.listing, result=result, order=order)
    return await _tool(visit, result=result, output=_output(result), only_check=only_check)


async def _confirm(visit: Visit) -> Response:
    """The order holds its idempotency key, so sending the form twice has one effect."""
    order = visit.parts.unseal(visit.form.get("order", ""), f"order/{visit.ticket}")
    if order is None:
        raise Refusal(400, "This call was not reviewed in this session, so it was not run.")
    tool, (name, version, arguments, key) = await _named(visit), from_json(order)
    if (name, version) != (tool.name, tool.version):
        raise Refusal(409, _CHANGED)
    return await _ended(visit, await _call(visit, Request(name, arguments, key)))


async def _call(visit: Visit, request: Request) -> Result:
    request.max_output_bytes, request.origin = _OUTPUT_BYTES, Origin(agent="console")
    return await visit.core.pipeline.call(visit.caller, request)


async def _own_call(visit: Visit) -> Response:
    async def caller() -> Caller:
        return visit.caller

    result = await visit.core.pipeline.release.get_call(caller, visit.path["call_id"], 0)
    if any(fault.code == "unknown_call" for fault in result.faults):
        raise Refusal(404, result.faults[0].message)
    return await _ended(visit, result)


async def _ended(visit: Visit, result: Result) -> Response:
    return await visit.page("result", result=result, output=_output(result))


def _output(result: Result) -> Any:
    return from_json(result.output) if result.output else None


PAGES = [
    Page("tools", _catalogue),
    Page("tools/{name}", _tool),
    Page("tools/{name}", _try, "POST"),
    Page("tools/{name}/run", _confirm, "POST"),
    Page("calls/{call_id}", _own_call),
]
