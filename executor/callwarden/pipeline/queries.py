"""SQL on behalf of a call: a SQL tool's own query, ctx.query, and the tools that describe tables."""

from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from callwarden.data.locations import Locator
from callwarden.data.reader import Reader, Table, Touched, rules_for, touched_cache
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call
from callwarden.registry.tool import SqlAction
from callwarden_policy.errors import CallError, Denied, Failed, Fault, Invalid, did_you_mean, nearest
from callwarden_policy.opa.answers import Obligations
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.limits import exceeded

MAX_QUERIES = 1000
_AUDITED_CHARACTERS = 10_000


class ToolQuery(BaseModel):
    sql: str
    parameters: dict[str, Any]
    source: str | None


class Queries:
    def __init__(self, sandbox: Sandbox, locator: Locator, authority: Authority) -> None:
        self._sandbox, self._locator, self._authority = sandbox, locator, authority
        self._cache = touched_cache()

    async def prepare(self, call: Call, action: SqlAction) -> None:
        if action.do == "query":
            reader = await self._reader(call, action.source)
            try:
                call.touched = await reader.touched(action.query or call.arguments["sql"])
            except Invalid as error:
                raise _blamed(error, action) from None

    async def run(self, call: Call, action: SqlAction) -> bytes | Table:
        if action.do != "query":
            return await self._describe(call, action)
        if action.query is None:
            sql, values = call.arguments["sql"], call.arguments.get("parameters", {})
        else:  # An optional parameter that was left out is NULL.
            sql, values = action.query, dict.fromkeys(call.tool.parameters.known) | call.arguments
        return await (await self._reader(call, action.source)).query(
            sql, values, call.touched, call.limits.rows
        )

    async def for_tool(self, call: Call, query: ToolQuery) -> bytes:
        """Tool code computes on what it gets, so it gets every row or an error."""
        if len(call.queries) >= MAX_QUERIES:
            raise Failed(Fault("query_limit", f"A call may make {MAX_QUERIES} queries. Combine them."))
        noted: dict[str, Any] = {"sql": query.sql[:_AUDITED_CHARACTERS]}
        call.queries.append(noted)
        try:
            source = _chosen(query.source, list(call.tool.sources))
            touched = noted["query"] = await (await self._reader(call, source)).touched(query.sql)
            reader = await self._reader(call, source, await self._authority.allow_reading(call, touched))
            allowance = call.limits.rows - call.rows_read
            table = await reader.query(query.sql, query.parameters, touched, allowance)
            if table.truncated:
                raise exceeded("row_limit" if table.rows == allowance else "output_limit", call.limits)
        except CallError as error:
            noted["code"] = error.code
            raise
        noted["rows"] = table.rows
        call.rows_read += table.rows
        return table.text

    async def _describe(self, call: Call, action: SqlAction) -> bytes:
        doors: dict[str, list[Obligations]] = {}
        for tool, access in await self._authority.free_form(call.caller, call.catalogue):
            assert isinstance(tool.action, SqlAction)
            doors.setdefault(tool.action.source, []).append(access.obligations)
        source = _chosen(call.arguments.get("source"), list(doors))
        reader = await self._reader(call, source, *doors[source])
        listing = from_json(await reader.list_tables())
        tables = [
            table
            for table in listing["tables"]
            if await self._may_read(call, Touched(source=source, tables=[table["name"]]))
        ]
        if action.do == "list_tables":
            return to_json({"source": source, **listing, "tables": tables})

        wanted, names = call.arguments["table"], [table["name"] for table in tables]
        name = wanted if wanted in names else nearest(wanted, names)
        if name.casefold() != wanted.casefold() or not name:
            message = f"There is no table {wanted[:200]!r} that you may read.{did_you_mean(name)}"
            raise Invalid(Fault("unknown_table", message, "table", tuple(names[:100]), name))
        table = from_json(await reader.describe_table(name))
        table["columns"] = [
            column
            for column in table["columns"]
            if await self._may_read(
                call, Touched(source=source, tables=[name], columns=[f"{name}.{column['name']}"])
            )
        ]
        return to_json(table)

    async def _may_read(self, call: Call, touched: Touched) -> bool:
        try:
            await self._authority.allow_reading(call, touched)
        except Denied:
            return False
        return True

    async def _reader(self, call: Call, name: str, *more: Obligations) -> Reader:
        source, tenant = call.catalogue.settings.sources[name], call.caller.tenant
        if source.tenants and tenant not in source.tenants:  # Whatever an outside policy says.
            raise Denied(Fault("wrong_tenant", "The tool reads a source of another tenant."))
        located = await self._locator.locate(name, source, tenant)
        rules = rules_for(name, source, tenant, call.obligations, *more)
        return Reader(self._sandbox, self._cache, name, located, call.caller, rules, call.limits, call.usage)


def _chosen(name: str | None, known: list[str]) -> str:
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    if not known:
        raise Failed(
            Fault("source_not_granted", "The tool names no sources. Its author must add sources=[...].")
        )
    raise Invalid(Fault("unknown_source", f"Name the source: {', '.join(known)}.", "source", tuple(known)))


def _blamed(error: Invalid, action: SqlAction) -> CallError:
    """The model cannot repair a query that it did not write."""
    if action.query is None:
        return error
    return Failed(
        Fault("query_unfit", f"The tool's query does not fit what you may read. Tell its author. {error}")
    )
