"""One caller's view of one source, through the SQL runner in its jail."""

import logging
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from cachetools import TTLCache
from pydantic import BaseModel
from pydantic_core import to_json

from callwarden.data.locations import Located
from callwarden.identity.caller import Caller
from callwarden.workspace.settings import Source
from callwarden_policy.data_rules import DataRules, Tenancy
from callwarden_policy.errors import Failed
from callwarden_policy.opa.answers import Obligations
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits

log = logging.getLogger(__name__)

_OPERATOR_MUST_KNOW = ("policy_error", "source_unavailable")
_REMEMBERED_CHARACTERS = 8_000_000


class Touched(BaseModel):
    """What a query may read, as policy is told it. A column is written table.column."""

    source: str = ""
    tables: list[str] = []
    columns: list[str] = []


class Table(NamedTuple):
    text: bytes
    rows: int
    truncated: bool


type TouchedCache = TTLCache[Hashable, tuple[Touched, int]]


def touched_cache() -> TouchedCache:
    """The runner checks each entry again when it runs the query, so a stale one cannot widen access."""
    return TTLCache(_REMEMBERED_CHARACTERS, 60, getsizeof=lambda entry: entry[1])


def rules_for(name: str, source: Source, tenant: str, *obligations: Obligations) -> DataRules:
    tenancy = source.tenant_column and Tenancy(
        column=source.tenant_column, tenant=tenant, shared_tables=source.shared_tables, parents=source.parents
    )
    return DataRules(
        tenancy=tenancy or None,
        row_filters=tuple(
            dict.fromkeys(rule for each in obligations for rule in each.row_filters if rule.source == name)
        ),
        masks=tuple(
            dict.fromkeys(rule for each in obligations for rule in each.masks if rule.source == name)
        ),
    )


class Reader:
    def __init__(
        self,
        sandbox: Sandbox,
        cache: TouchedCache,
        name: str,
        located: Located,
        caller: Caller,
        rules: DataRules,
        limits: Limits,
        usage: Usage,
    ) -> None:
        self._sandbox, self._cache, self._name, self._located = sandbox, cache, name, located
        self._limits, self._usage = limits, usage
        fixed = {
            "memory_mb": limits.memory_mb,
            "spill_mb": limits.spill_mb,
            "wall_seconds": limits.wall_seconds,
        }
        self._opening = to_json({**located.opening, "rules": rules, **fixed})
        self._session = (caller.scope, located.version, self._opening)

    async def touched(self, sql: str) -> Touched:
        key = self._key(sql)
        if (known := self._cache.get(key)) is None:
            answer = await self._ask({"do": "check", "sql": sql})
            known = (
                Touched.model_validate_json(answer).model_copy(update={"source": self._name}),
                len(sql) + len(answer) + 1000,
            )
            if known[1] < _REMEMBERED_CHARACTERS:
                self._cache[key] = known
        return known[0]

    async def query(self, sql: str, parameters: Mapping[str, Any], touched: Touched, rows: int) -> Table:
        """`touched` is what policy has allowed. The query runs only if it reads no more than that."""
        request = {"do": "query", "sql": sql, "parameters": parameters, "allowed": touched, "rows": rows}
        try:
            count, truncated, text = (await self._ask(request | {"output_mb": self._limits.output_mb})).split(
                b" ", 2
            )
            return Table(text, int(count), truncated == b"1")
        except Failed:
            self._cache.pop(self._key(sql), None)
            raise

    async def list_tables(self) -> bytes:
        return await self._ask({"do": "list_tables"})

    async def describe_table(self, table: str) -> bytes:
        return await self._ask({"do": "describe_table", "table": table})

    def _key(self, sql: str) -> Hashable:
        return self._name, self._located.image, self._session, sql

    async def _ask(self, request: dict[str, Any]) -> bytes:
        job = Job(request, self._opening, self._limits, usage=self._usage)
        try:
            return await self._sandbox.run(self._located.image, job, self._session)
        except Failed as error:
            if error.code in _OPERATOR_MUST_KNOW:
                log.error("The source %s: %s %s", self._name, error, job.stderr.strip())
            raise
