"""The tasks extension. A client that declares it gets a task for a long tool's call, and for a held one."""

import fnmatch
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import decode_header_value
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field
from pydantic_core import from_json

from callwarden.core import Core
from callwarden.fronts.mcp.asking import META_PREFIX, Asking
from callwarden.pipeline.result import Result
from callwarden.registry.tool import Tool
from callwarden.tasks.reading import View
from callwarden_sandbox.limits import DEFAULT_LIMITS

type _Context = ServerRequestContext[Asking]
type _Json = dict[str, Any]

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MS, _HELD_POLL_MS = 1000, 5000


class _Params(types.RequestParams):
    task_id: str = Field(alias="taskId", max_length=256)


def is_declared(context: _Context) -> bool:
    meta = (context.params or {}).get("_meta")
    capabilities = meta.get(types.CLIENT_CAPABILITIES_META_KEY) if isinstance(meta, dict) else None
    extensions = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
    return is_modern and isinstance(extensions, dict) and EXTENSION in extensions


def require(context: _Context) -> None:
    if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        raise MCPError(types.METHOD_NOT_FOUND, "Tasks need the protocol revision 2026-07-28.")
    if not is_declared(context):
        needed: _Json = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {EXTENSION}.", needed
        )


class Extension:
    def __init__(
        self, core: Core, rendered: Callable[[_Context, Result, Tool | None], Awaitable[_Json]]
    ) -> None:
        self._core, self._rendered = core, rendered

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        server.add_request_handler("tasks/get", _Params, self._get)
        server.add_request_handler("tasks/update", _Params, self._update)
        server.add_request_handler("tasks/cancel", _Params, self._cancel)

    def is_long(self, tool: Tool | None) -> bool:
        return tool is not None and (
            tool.limits.wall_seconds > DEFAULT_LIMITS.wall_seconds
            or any(fnmatch.fnmatchcase(tool.name, each) for each in self._core.settings.mcp.task_tools)
        )

    async def created(self, context: _Context, task_id: str) -> _Json:
        view = await self._core.tasks.reading.view(context.lifespan_context.caller, task_id)
        return {"resultType": "task", **_described(view)}

    async def _get(self, context: _Context, params: _Params) -> _Json:
        _check(context, params)
        view = await self._core.tasks.reading.view(context.lifespan_context.caller, params.task_id)
        task = {"resultType": "complete", **_described(view)}
        if view.result and task["status"] == "completed":
            tool = self._core.pipeline.reloader.catalogue.tools.get(view.row["title"])
            task["result"] = await self._rendered(context, view.result, tool)
            asking = context.lifespan_context
            if asking.structured:  # Here it belongs inside the task's result, not beside it.
                task["result"]["structuredContent"], asking.structured = from_json(asking.structured), b""
        return task

    async def _update(self, context: _Context, params: _Params) -> _Json:
        """No task ever asks the client anything, least of all for an approval, so every answer is ignored."""
        _check(context, params)
        self._core.tasks.reading.own(context.lifespan_context.caller, params.task_id)
        return {"resultType": "complete"}

    async def _cancel(self, context: _Context, params: _Params) -> _Json:
        _check(context, params)
        await self._core.tasks.cancel(context.lifespan_context.caller, params.task_id)
        return {"resultType": "complete"}


def _check(context: _Context, params: _Params) -> None:
    require(context)
    headers = context.lifespan_context.headers
    if headers is not None and decode_header_value(headers.get("mcp-name")) != params.task_id:
        raise MCPError(types.HEADER_MISMATCH, "Send the task's id in the header Mcp-Name too.")


def _described(view: View) -> _Json:
    """`failed` is for errors of the protocol. A tool's failure or a refusal is a completed task's result."""
    event, row = view.event, view.row
    is_held, ttl = event.status == "pending_approval", None
    if row["expires_at"]:
        kept = datetime.fromisoformat(row["expires_at"]) - datetime.fromisoformat(row["created_at"])
        ttl = int(kept.total_seconds() * 1000)
    if is_held:
        message = f"Call {event.call_id} is held until a person approves it."
    else:
        message = str(event.progress) if event.progress and not view.has_ended else event.status
    facts = {
        "status": event.status,
        "call_id": event.call_id,
        "progress": event.progress and dict(event.progress),
    }
    return {
        "taskId": row["id"],
        "status": "cancelled"
        if event.status == "cancelled"
        else "completed"
        if view.has_ended
        else "working",
        "statusMessage": message,
        "createdAt": row["created_at"],
        "lastUpdatedAt": event.time,
        "ttlMs": ttl,
        "pollIntervalMs": _HELD_POLL_MS if is_held else _POLL_MS,
        "_meta": {META_PREFIX + name: value for name, value in facts.items() if value},
    }
