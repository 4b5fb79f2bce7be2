"""Which names of a source a caller may be told: those that policy would let it query."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from callwarden.data.reader import Listing, Outline, Reader, Touched
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest

_SUGGESTING = ("unknown_table", "unknown_column")
_NAMES_LISTED = 100


@dataclass
class Disclosure:
    """The reader leaves out what filters and masks hide; `allows` answers for the deny rules."""

    reader: Reader
    allows: Callable[[Touched], Awaitable[bool]]

    async def list_tables(self) -> dict[str, Any]:
        listing = await self.reader.listing()
        tables = [table.summary for table in await self._tables(listing.tables)]
        return {"source": self.reader.name, "dialect": listing.dialect, "tables": tables}

    async def describe_table(self, wanted: str) -> Any:
        listing = await self.reader.listing()
        try:
            described = await self.reader.describe_table(wanted)
        except Invalid as error:
            if error.code != "unknown_table":
                raise
            described = {"name": None}
        for table in await self._tables([each for each in listing.tables if each.name == described["name"]]):
            readable = await self._columns(table, table.columns)
            return described | {
                "columns": [each for each in described["columns"] if each["name"] in readable]
            }
        names = [table.name for table in await self._tables(listing.tables)]
        close = nearest(wanted, names)
        message = f"There is no table {wanted[:200]!r} that you may read.{did_you_mean(close)}"
        raise Invalid(Fault("unknown_table", message, "table", tuple(names[:_NAMES_LISTED]), close))

    async def censored(self, error: Invalid, sql: str) -> Invalid:
        """The guard's refusal, without the suggestions that `list_tables` or `describe_table` would withhold."""
        fault = error.faults[0]
        if error.code not in _SUGGESTING:
            return error
        denied = await self._denied(await self.reader.listing(), fault, sql)
        fault = replace(fault, accepted=tuple(name for name in fault.accepted if name not in denied))
        if fault.nearest in denied:
            fault = replace(
                fault, nearest="", message=fault.message.partition(did_you_mean(fault.nearest))[0]
            )
        return Invalid(fault)

    async def _denied(self, listing: Listing, fault: Fault, sql: str) -> set[str]:
        offered = {*fault.accepted, fault.nearest}
        if fault.code == "unknown_table":
            tables = [table for table in listing.tables if table.name in offered]
            return {table.name for table in tables} - {table.name for table in await self._tables(tables)}
        # A refused query has no resolved tables, so every table that it might name counts.
        text, denied = sql.casefold().replace('"', ""), set()
        for table in listing.tables:
            if table.name.casefold().replace('"', "").rpartition(".")[2] in text:
                columns = [column for column in table.columns if column in offered]
                denied |= set(columns) - await self._columns(table, columns)
        return denied

    async def _tables(self, tables: list[Outline]) -> list[Outline]:
        return await self._allowed(tables, lambda table: table.least)

    async def _columns(self, table: Outline, columns: list[str]) -> set[str]:
        if not await self._tables([table]):
            return set()
        least = table.least
        return set(
            await self._allowed(
                columns,
                lambda column: Touched(
                    tables=least.tables, columns=[*least.columns, f"{table.name}.{column}"]
                ),
            )
        )

    async def _allowed[T](self, items: list[T], touches: Callable[[T], Touched]) -> list[T]:
        """Asks about all at once and halves a refused group, so a wide schema takes few questions."""
        each = list(map(touches, items))
        together = Touched(
            source=self.reader.name,
            tables=sorted({name for one in each for name in one.tables}),
            columns=sorted({name for one in each for name in one.columns}),
        )
        if not items or await self.allows(together):
            return items
        if not (half := len(items) // 2):
            return []
        return await self._allowed(items[:half], touches) + await self._allowed(items[half:], touches)
