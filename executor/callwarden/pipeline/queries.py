"""SQL on behalf of a call: a SQL tool's own query, ctx.query, and the tools that describe tables."""

import contextlib
import functools
import logging
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from callwarden.data.disclosure import Disclosure
from callwarden.data.locations import Locator
from callwarden.data.reader import Reader, Readers, Table, Touched
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call
from callwarden.registry.tool import SqlAction, Tool
from callwarden_policy.errors import CallError, Denied, Failed, Fault, Invalid
from callwarden_policy.opa.answers import Obligations
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.limits import exceeded

log = logging.getLogger(__name__)

MAX_QUERIES = 1000
_AUDITED_CHARACTERS = 10_000
_HARMLESS_QUERY = {"sql": "SELECT 1 LIMIT 1"}
_UNFIT = Fault("query_unfit", "The tool's query does not fit the data that you may read. Tell its author.")
_ABOUT_VALUES = ("conversion_error", "invalid_parameter", "invalid_query")


class ToolQuery(BaseModel):
    sql: str
    parameters: dict[str, Any]
    source: str | None


class Queries:
    def __init__(self, sandbox: Sandbox, locator: Locator, authority: Authority) -> None:
        self._readers, self.authority = Readers(sandbox, locator), authority

    async def prepare(self, call: Call, action: SqlAction) -> None:
        if action.do == "query":
            sql = action.query or call.arguments["sql"]
            try:
                call.touched = await self.reader(call, action.source).touched(sql)
            except Invalid as error:
                raise await self._blamed(call, action, error) from None

    async def run(self, call: Call, action: SqlAction) -> bytes | Table:
        if action.do != "query":
            return await self._describe(call, action)
        if action.query is None:
            sql, values = call.arguments["sql"], call.arguments.get("parameters", {})
        else:  # An optional parameter that was left out is NULL.
            sql, values = action.query, dict.fromkeys(call.tool.parameters.known) | call.arguments
        try:
            return await self._query(call, action.source, sql, values, call.limits.rows, call.touched)
        except Invalid as error:
            raise await self._blamed(call, action, error) from None

    async def wait_for_sources(self, call: Call) -> None:
        """Converts changed files before tool code starts, which would wait for them in its own wall time."""
        for name, source in call.tool.sources.items():
            if not source.is_postgres:
                with contextlib.suppress(CallError):  # The tool hears of it if it makes a query.
                    await self.reader(call, name).locate()

    async def for_tool(self, call: Call, query: ToolQuery) -> bytes:
        """Tool code computes on what it gets, so it gets every row or an error."""
        if len(call.queries) >= MAX_QUERIES:
            raise Failed(Fault("query_limit", f"A call may make {MAX_QUERIES} queries. Combine them."))
        try:
            source = _chosen(query.source, list(call.tool.sources))
        except CallError as error:
            _note(call, query.sql)["code"] = error.code
            raise
        allowance = call.limits.rows - call.rows_read
        try:
            table = await self._query(call, source, query.sql, query.parameters, allowance)
        except Invalid as error:
            raise await self._censored(call, source, query.sql, error) from None
        if table.truncated:
            refusal = exceeded("row_limit" if table.rows == allowance else "output_limit", call.limits)
            call.queries[-1]["code"] = refusal.code
            raise refusal
        call.rows_read += table.rows
        return table.text

    async def _query(
        self,
        call: Call,
        source: str,
        sql: str,
        values: dict[str, Any],
        rows: int,
        allowed: Touched | None = None,
    ) -> Table:
        """A query that policy has not judged, or that reads more since the tables changed, is judged now."""
        try:
            if allowed:
                return await self.reader(call, source).query(sql, values, allowed, rows)
            return await self._judged_query(call, source, sql, values, rows)
        except Failed as error:
            if error.code != "source_changed":
                raise
        return await self._judged_query(call, source, sql, values, rows)

    async def _judged_query(
        self, call: Call, source: str, sql: str, values: dict[str, Any], rows: int
    ) -> Table:
        noted = _note(call, sql)
        try:
            touched = noted["query"] = await self.reader(call, source).touched(sql)
            reader = self.reader(call, source, await self.authority.allow_reading(call, touched))
            table = await reader.query(sql, values, touched, rows)
        except CallError as error:
            noted["code"] = error.code
            raise
        noted["rows"] = table.rows
        return table

    async def _blamed(self, call: Call, action: SqlAction, error: Invalid) -> CallError:
        """A model can repair its own query or values. A declared query may name what is hidden from it."""
        if action.query is None:
            return await self._censored(call, action.source, call.arguments["sql"], error)
        if call.committed and error.code in _ABOUT_VALUES and call.arguments:
            return Invalid(*(replace(fault, field="") for fault in error.faults))
        log.error("The query of %s does not fit, in call %s: %s", call.tool.name, call.id, error)
        return Failed(_UNFIT)

    async def _censored(self, call: Call, source: str, sql: str, error: Invalid) -> Invalid:
        arguments = _HARMLESS_QUERY if call.tool.is_free_form else call.arguments
        allows = functools.partial(self._any_allows, call, [call.tool], arguments)
        return await Disclosure(self.reader(call, source), allows).censored(error, sql)

    async def _describe(self, call: Call, action: SqlAction) -> bytes:
        """Shows what the caller could read through its free-form tools, so policy is asked as for those."""
        doors: dict[str, list[Tool]] = {}
        for tool, _ in await self.authority.free_form(call.caller, call.catalogue):
            assert isinstance(tool.action, SqlAction)
            doors.setdefault(tool.action.source, []).append(tool)
        source = _chosen(call.arguments.get("source"), list(doors))
        open_doors, obligations, denials = [], [], []
        for tool in doors[source]:
            try:
                obligations.append(await self._suppose(call, tool, _HARMLESS_QUERY, Touched(source=source)))
                open_doors.append(tool)
            except Denied as denial:
                denials.append(denial)
        if not open_doors:  # An empty list would hide the reason, and look like an empty source.
            raise denials[0]
        allows = functools.partial(self._any_allows, call, open_doors, _HARMLESS_QUERY)
        disclosure = Disclosure(self.reader(call, source, *obligations), allows)
        if action.do == "list_tables":
            return to_json(await disclosure.list_tables())
        return to_json(await disclosure.describe_table(call.arguments["table"]))

    async def _any_allows(
        self, call: Call, tools: list[Tool], arguments: dict[str, Any], touched: Touched
    ) -> bool:
        for tool in tools:
            with contextlib.suppress(Denied):
                await self._suppose(call, tool, arguments, touched)
                return True
        return False

    async def _suppose(
        self, call: Call, tool: Tool, arguments: dict[str, Any], touched: Touched
    ) -> Obligations:
        """Raises Denied if policy would deny such a call. One that needs approval counts as possible."""
        supposed = Call(call.caller, call.request, call.catalogue)
        supposed.found, supposed.arguments, supposed.touched = tool, arguments, touched
        return (await self.authority.decide(supposed)).obligations

    def reader(self, call: Call, name: str, *more: Obligations) -> Reader:
        source = call.catalogue.settings.sources[name]
        if source.tenants and call.caller.tenant not in source.tenants:  # Whatever an outside policy says.
            raise Denied(Fault("wrong_tenant", "The tool reads a source of another tenant."))
        obligations = (call.obligations, *more)
        return Reader(self._readers, name, source, call.caller, obligations, call.limits, call.usage)


def _note(call: Call, sql: str) -> dict[str, Any]:
    """A new entry in what the audit will say of the call's queries."""
    call.queries.append({"sql": sql[:_AUDITED_CHARACTERS]})
    return call.queries[-1]


def _chosen(name: str | None, known: list[str]) -> str:
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    if not known:
        raise Failed(
            Fault("source_not_granted", "The tool names no sources. Its author must add sources=[...].")
        )
    raise Invalid(Fault("unknown_source", f"Name the source: {', '.join(known)}.", "source", tuple(known)))
