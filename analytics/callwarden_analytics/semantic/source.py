"""A model's source, as the host lets this caller read it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from callwarden_analytics.semantic.model import Join, Model, quoted
from callwarden_sandbox.inside.worker import HostError
from callwarden_sandbox.limits import DEFAULT_LIMITS

type Table = dict[str, Any]


class Source:
    def __init__(
        self,
        model: Model,
        masks: Sequence[Mapping[str, str]],
        ask_host: Callable[[dict[str, Any], bytes], Any],
    ) -> None:
        self._model, self._ask_host = model, ask_host
        self._masks = {
            (mask["table"].casefold().rpartition(".")[2], mask["column"].casefold())
            for mask in masks
            if mask["source"] == model.source
        }
        self._types: dict[str, str] = {}
        self.guards: dict[str, Callable[[], object]] = {}
        """For each condition that makes a query fail on purpose, what raises the reason."""
        self.rows_read = 0
        self.row_limit = DEFAULT_LIMITS.rows

    def table(
        self, sql: str, parameters: Mapping[str, Any] | None = None, keep: Literal["", "rows", "any"] = ""
    ) -> Table:
        """With `keep`, the host may reuse an answer (one with rows, or any) while source and rights are the same."""
        request = {"sql": sql, "parameters": parameters or {}, "source": self._model.source, "keep": keep}
        try:
            table: Table = self._ask_host({"ask": "query", **request}, b"")
        except HostError as error:
            for guard, explain in self.guards.items():
                if error.code == "model_unfit" and guard in sql:
                    explain()
            raise
        self.rows_read += len(table["rows"])
        return table

    @property
    def rows_left(self) -> int:
        return self.row_limit - self.rows_read

    def type_of(self, name: str) -> str:
        if name not in self._types:
            field = self._model.fields[name]
            sql = f"SELECT {field.sql} AS v FROM {self._model.datasets[field.dataset].aliased} LIMIT 0"
            self._types[name] = self.table(sql, keep="any")["columns"][0]["type"]
        return self._types[name]

    def may_gain_repeats(self, join: Join) -> bool:
        """Whether the parent's keys could repeat although they did not when they were counted."""
        parent = self._model.datasets[join.parent]
        if self._model.dialect != "postgres":  # A changed file is a new version of the source.
            return False
        request = {"ask": "keys", "source": self._model.source, "table": parent.sql, "keep": "any"}
        return not parent.table or not any(
            all(f"{quoted(parent.name)}.{quoted(column)}" in join.parent_keys for column in key)
            for key in self._ask_host(request, b"")
        )

    def is_masked(self, dataset: str, column: str) -> bool:
        table, column = self._model.datasets[dataset].table.casefold(), column.casefold()
        # A query may take the column from any table.
        return any(
            (masked_table in ("*", table) or not table) and masked in ("*", column)
            for masked_table, masked in self._masks
        )

    def readable(self, dataset: str, expressions: Sequence[str]) -> list[str]:
        """Asks about all at once and halves a refused group, so a wide table takes few questions."""
        try:
            sql = f"SELECT {', '.join(expressions)} FROM {self._model.datasets[dataset].aliased} LIMIT 0"
            return list(expressions) if expressions and self.table(sql, keep="any") else []
        except HostError as error:
            if error.code not in REFUSALS:
                raise
        if not (half := len(expressions) // 2):
            return []
        return self.readable(dataset, expressions[:half]) + self.readable(dataset, expressions[half:])


REFUSALS = ("not_readable", "model_unfit")
"""How the host says that policy denies a query, or that the model names what this caller's source lacks."""
