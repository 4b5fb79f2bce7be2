"""What a caller may see of one source. Rules are structured values, never SQL text."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

type Scalar = bool | int | float | str


class _Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class RowFilter(_Rule):
    """Keeps the rows of `table` where `column op value`. Table `*` is every table with that column."""

    source: str
    table: str
    column: str
    op: Literal["eq", "ne", "lt", "le", "gt", "ge", "in", "not_in", "is_null", "not_null"] = "eq"
    value: Scalar | tuple[Scalar, ...] | None = None

    @model_validator(mode="after")
    def _value_fits_op(self) -> Self:
        if self.op in ("is_null", "not_null"):
            fits = self.value is None
        else:
            fits = self.value is not None and isinstance(self.value, tuple) == (self.op in ("in", "not_in"))
        if not fits:
            raise ValueError(f"the value does not fit the operator {self.op!r}")
        return self


class Mask(_Rule):
    """Hides `column` of `table`. Table `*` is every table with that column; column `*` is every column."""

    source: str
    table: str
    column: str
    mask: Literal["last4", "redact", "null", "deny"]
    """From weakest to strongest; of several masks on one column, the strongest holds."""


class Parent(_Rule):
    """A table without the tenant column shows the rows whose `column` matches a visible row of `parent`."""

    column: str
    parent: str
    parent_column: str


class Tenancy(_Rule):
    """A source that holds several tenants' rows, as one tenant sees it."""

    column: str
    tenant: str
    shared_tables: tuple[str, ...] = ()
    parents: dict[str, Parent] = {}


class DataRules(_Rule):
    tenancy: Tenancy | None = None
    row_filters: tuple[RowFilter, ...] = ()
    masks: tuple[Mask, ...] = ()
