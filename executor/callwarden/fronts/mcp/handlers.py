"""What each MCP method does. None of them reaches the approval desk, and none asks the client anything."""

import functools
import importlib.metadata
import weakref
from typing import Any

import mcp_types as types
from mcp.server.caching import CacheHint
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import validate_mcp_param_headers, x_mcp_header_map
from mcp_types.methods import CACHEABLE_METHODS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import from_json, to_json

from callwarden.core import Core
from callwarden.fronts import messages
from callwarden.fronts.grpc_door import Door
from callwarden.fronts.mcp import builtins, resources, results, tasks
from callwarden.fronts.mcp.asking import Asking
from callwarden.fronts.mcp.definitions import definition
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.artifacts import NoSuchArtifact
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.result import Result
from callwarden.plans import definition as plans
from callwarden.providers.names import original
from callwarden.registry.listing import Listing
from callwarden.registry.tool import Tool
from callwarden.search import pair
from callwarden.tasks import single
from callwarden_policy.errors import Fault

type _Context = ServerRequestContext[Asking]
type _Json = dict[str, Any]

# Some clients read only the first page, so a page is large.
_PAGE_TOOLS, _PAGE_BYTES = 1000, 1_000_000
_RESOURCE_NOT_FOUND = -32002  # Until 2026.
_BUILT_IN = {each.name: name for group in (builtins.LISTINGS, builtins.SPARE) for name, each in group.items()}
_INSTRUCTIONS = (
    "Every call is checked against policy and recorded. An error says what to do next. "
    "A call that is held for approval runs by itself once a person approves it: do not repeat it."
)


class Handlers:
    def __init__(self, core: Core, door: Door) -> None:
        self._core, self._door, self._pipeline = core, door, core.pipeline
        self._mirrors: weakref.WeakKeyDictionary[Listing, bool] = weakref.WeakKeyDictionary()
        self._tasks = tasks.Extension(core, self._rendered)

    def server(self) -> Server[Any]:
        server: Server[Any] = Server(
            "callwarden",
            title="Callwarden",
            version=importlib.metadata.version("callwarden"),
            instructions=_INSTRUCTIONS,
            cache_hints=dict.fromkeys(CACHEABLE_METHODS, CacheHint(ttl_ms=0, scope="private")),  # type: ignore[arg-type]
        )
        server.middleware.clear()  # The pipeline has its own spans.
        paged = types.PaginatedRequestParams
        server.add_request_handler("tools/list", paged, self._list_tools)
        server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        server.add_request_handler("resources/list", paged, self._list_resources)
        server.add_request_handler("resources/templates/list", paged, self._list_templates)
        server.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read_resource)
        self._tasks.add_to(server)
        return server

    async def _list_tools(self, context: _Context, params: types.PaginatedRequestParams) -> _Json:
        """The cursor is the name of the last tool, so it holds nothing of a caller's and outlasts a reload."""
        asking = context.lifespan_context
        offered = await self._pipeline.authority.offered(asking.caller, self._pipeline.reloader.catalogue)
        own = {tool.name: tool.listing for tool in offered}
        if asking.search:
            listings = [own.get(each.name, each) for each in pair.LISTINGS]
        else:
            listings = [each for name, each in own.items() if name > (params.cursor or "")]
        page: _Json = {"resultType": "complete", "tools": []}
        size = 0
        for index, listing in enumerate(listings):
            if index == _PAGE_TOOLS or size > _PAGE_BYTES:
                page["nextCursor"] = listings[index - 1].name
                break
            page["tools"].append(definition(listing))
            size += len(to_json(page["tools"][-1]))
        if own and not params.cursor:
            added = (
                builtins.SPARE[name] if name in own else each for name, each in builtins.LISTINGS.items()
            )
            page["tools"] += [definition(each) for each in added if each.name not in own]
            if asking.options.get("plans") in ("1", "true") and plans.LISTING.name not in own:
                page["tools"].append(definition(plans.LISTING))
        return page

    async def _call_tool(self, context: _Context, params: types.CallToolRequestParams) -> _Json:
        asking, catalogue = context.lifespan_context, self._pipeline.reloader.catalogue
        messages.check_names(name=params.name)
        name = original(params.name, catalogue.tools)
        request = asking.request(params.name, catalogue.settings.mcp.max_output_bytes)
        is_special = name in _BUILT_IN or name in pair.NAMES
        tool = await self._usable(asking, name) if is_special else catalogue.tools.get(name)
        if tool and asking.headers is not None and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            await self._check_mirrored(asking, tool)
        release = self._pipeline.release
        if name in _BUILT_IN and not tool:
            caller_now = functools.partial(
                self._door.authenticate, asking.authorization, asking.options.get("end_user", "")
            )
            result = await builtins.answer(
                _BUILT_IN[name], request.arguments, release, caller_now, request.max_output_bytes
            )
        else:
            try:
                task_id, result = await self._call(context, request, tool)
                if task_id:
                    return await self._tasks.created(context, task_id)
            except Overloaded as error:
                self._door.rejected(error)
                result = Result("").end("failed", Fault("overloaded", str(error)), retryable=True)
        return await self._rendered(context, result, tool)

    async def _call(self, context: _Context, request: Request, tool: Tool | None) -> tuple[str, Result]:
        """The id of the task that the call has become, or else its result."""
        asking, takes_tasks = context.lifespan_context, tasks.is_declared(context)
        if channel := asking.options.get("notify", ""):
            tasks.require(context)
        if takes_tasks and (channel or self._tasks.is_long(tool)):
            return await single.submit(self._core.tasks, asking.caller, request, channel)
        call = Call(asking.caller, request, self._pipeline.reloader.catalogue)
        call.on_progress = asking.take_progress
        result = await self._pipeline.run(call)
        is_to_follow = takes_tasks and result.status in results.WAITING
        return await single.adopt(self._core.tasks, call) if is_to_follow else "", result

    async def _rendered(self, context: _Context, result: Result, tool: Tool | None) -> _Json:
        asking, release = context.lifespan_context, self._pipeline.release
        if result.status in results.WAITING:
            taken = await self._usable(asking, builtins.GET_RESULT)
            result = results.with_advice(
                result, (builtins.SPARE_PREFIX if taken else "") + builtins.GET_RESULT
            )
        attached = await resources.content(release, asking.caller, result.artifacts, context.protocol_version)
        asking.structured = results.structured_text(result, tool)
        return results.tool_result(result, attached)

    async def _usable(self, asking: Asking, name: str) -> Tool | None:
        catalogue = self._pipeline.reloader.catalogue
        tool = catalogue.tools.get(name)
        return (
            tool if tool and await self._pipeline.authority.usable(asking.caller, catalogue, [tool]) else None
        )

    async def _check_mirrored(self, asking: Asking, tool: Tool) -> None:
        """Arguments that a schema mirrors in headers must agree with them. A hidden tool's are not revealed."""
        schema = definition(tool.listing)["inputSchema"]
        if tool.listing not in self._mirrors:
            self._mirrors[tool.listing] = bool(x_mcp_header_map(schema))
        if self._mirrors[tool.listing] and await self._usable(asking, tool.name):
            arguments = from_json(asking.arguments or "{}")
            if rejection := validate_mcp_param_headers(schema, arguments, asking.headers or {}):
                raise MCPError(rejection.code, rejection.message)

    async def _list_resources(self, context: _Context, params: types.PaginatedRequestParams) -> _Json:
        """An artifact is reached by the link in its call's result."""
        return {"resultType": "complete", "resources": []}

    async def _list_templates(self, context: _Context, params: types.PaginatedRequestParams) -> _Json:
        return {"resultType": "complete", "resourceTemplates": [resources.TEMPLATE]}

    async def _read_resource(self, context: _Context, params: types.ReadResourceRequestParams) -> _Json:
        asking = context.lifespan_context
        page_bytes = asking.output_bytes(self._core.settings.mcp.max_output_bytes)
        try:
            contents = await resources.read(self._pipeline.release, asking.caller, params.uri, page_bytes)
        except NoSuchArtifact as error:
            is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
            code = types.INVALID_PARAMS if is_modern else _RESOURCE_NOT_FOUND
            raise MCPError(code, str(error), {"uri": params.uri[:500]}) from None
        return {"resultType": "complete", "contents": [contents]}
