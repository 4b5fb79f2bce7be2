"""One caller's view of one source, through the SQL runner in its jail."""

import logging
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachetools import TTLCache
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from callwarden.data.locations import Located, Locator
from callwarden.identity.caller import Caller
from callwarden.workspace.settings import Source
from callwarden_policy.data_rules import DataRules, Tenancy
from callwarden_policy.errors import CallError, Failed, SetupError
from callwarden_policy.opa.answers import Obligations
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits

log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 0.05
"""The engine keeps to its own memory limit, and each sample takes a core from a query."""
_OPERATOR_MUST_KNOW = ("policy_error", "source_unavailable")
_REMEMBERED_CHARACTERS = 8_000_000
_REMEMBERED_SECONDS = 2
_ENTRY_OVERHEAD = 1000
_REOPENINGS = 3


class Touched(BaseModel):
    """What a query may read, as policy is told it. A column is written table.column."""

    source: str = ""
    tables: list[str] = []
    columns: list[str] = []


class Table(NamedTuple):
    text: bytes
    rows: int
    truncated: bool


class Outline(BaseModel):
    """A table that the caller's filters and masks leave in sight."""

    summary: dict[str, str]
    columns: list[str]
    least: Touched
    """What every query on it touches: itself, and what lies beneath a view."""

    @property
    def name(self) -> str:
        return self.summary["name"]


class Listing(BaseModel):
    dialect: str
    tables: list[Outline]


class _Opened(NamedTuple):
    located: Located
    body: bytes
    key: Hashable
    """Requests with equal keys may share a worker."""


class Readers:
    """What all readers share."""

    def __init__(self, sandbox: Sandbox, locator: Locator) -> None:
        self.sandbox, self.locator = sandbox, locator
        # The runner checks each entry again when it runs the query, so a stale one cannot widen access.
        # It can still get a query denied, so entries are brief.
        self.touched: TTLCache[Hashable, tuple[Touched, int]] = TTLCache(
            _REMEMBERED_CHARACTERS, _REMEMBERED_SECONDS, getsizeof=lambda entry: entry[1]
        )


@dataclass
class Reader:
    shared: Readers
    name: str
    source: Source
    caller: Caller
    obligations: tuple[Obligations, ...] = ()
    limits: Limits = field(default_factory=Limits)
    usage: Usage = field(default_factory=Usage)

    async def touched(self, sql: str) -> Touched:
        opened = await self._open()
        if known := self.shared.touched.get((opened.key, sql)):
            return known[0]
        answer = await self._ask(opened, {"do": "check", "sql": sql})
        touched = Touched(source=self.name, **from_json(answer))
        if (size := len(sql) + len(answer) + len(opened.body) + _ENTRY_OVERHEAD) < _REMEMBERED_CHARACTERS:
            self.shared.touched[opened.key, sql] = (touched, size)
        return touched

    async def query(self, sql: str, parameters: Mapping[str, Any], touched: Touched, rows: int) -> Table:
        """`touched` is what policy has allowed. A query that reads more fails with `source_changed`."""
        request = {"do": "query", "sql": sql, "parameters": parameters, "allowed": touched, "rows": rows}
        opened = await self._open()
        try:
            answer = await self._ask(opened, request | {"output_mb": self.limits.output_mb})
        except CallError:
            self.shared.touched.pop((opened.key, sql), None)
            raise
        count, truncated, text = answer.split(b" ", 2)
        return Table(text, int(count), truncated == b"1")

    async def listing(self) -> Listing:
        return Listing.model_validate_json(await self._ask(await self._open(), {"do": "list_tables"}))

    async def describe_table(self, table: str) -> Any:
        return from_json(await self._ask(await self._open(), {"do": "describe_table", "table": table}))

    async def unique_columns(self, table: str) -> bytes:
        return await self._ask(await self._open(), {"do": "keys", "table": table})

    async def key(self) -> Hashable:
        """Equal for the same caller, rules and version of the source."""
        return (await self._open()).key

    async def locate(self) -> Located:
        return await self.shared.locator.locate(self.name, self.source, self.caller.tenant)

    async def _open(self) -> _Opened:
        located = await self.locate()
        fixed = {name: getattr(self.limits, name) for name in ("memory_mb", "spill_mb", "wall_seconds")}
        body = to_json({**located.opening, "rules": self._rules(), **fixed})
        return _Opened(located, body, (self.name, self.caller.scope, located.image, located.version, body))

    def _rules(self) -> DataRules:
        source, given = self.source, self.obligations
        tenancy = source.tenant_column and Tenancy(
            column=source.tenant_column,
            tenant=self.caller.tenant,
            shared_tables=source.shared_tables,
            parents=source.parents,
        )
        filters = (rule for each in given for rule in each.row_filters if rule.source == self.name)
        masks = (rule for each in given for rule in each.masks if rule.source == self.name)
        return DataRules(
            tenancy=tenancy or None, row_filters=(*dict.fromkeys(filters),), masks=(*dict.fromkeys(masks),)
        )

    async def _ask(self, opened: _Opened, request: dict[str, Any], tries: int = _REOPENINGS) -> bytes:
        """Files can change between being located and being opened. Then they are located again."""
        job = Job(request, opened.body, self.limits, usage=self.usage, sample_seconds=_SAMPLE_SECONDS)
        try:
            return await self.shared.sandbox.run(opened.located.image, job, opened.key)
        except Failed as error:
            if error.code in _OPERATOR_MUST_KNOW:
                error.__cause__ = SetupError(f"{error} {job.stderr.strip()}")
                log.error("The source %s: %s", self.name, error.__cause__)
            if not tries or error.code not in ("source_replaced", "sandbox_unavailable"):
                raise
            if (fresh := await self._open()) == opened:
                if error.code == "sandbox_unavailable":
                    raise
                self.shared.locator.remount(opened.located)
                fresh = await self._open()
        return await self._ask(fresh, request, tries - 1)
