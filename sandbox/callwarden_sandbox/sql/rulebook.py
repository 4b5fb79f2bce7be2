"""Matches data rules to a catalogue: conditions on each table's rows, and masks on its columns."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from callwarden_policy.data_rules import DataRules, Mask, Parent, RowFilter, Tenancy
from callwarden_sandbox.sql import conditions
from callwarden_sandbox.sql.catalogue import Catalogue, Column, Relation
from callwarden_sandbox.sql.conditions import MaskKind, policy_error

_STRENGTH: tuple[MaskKind | None, ...] = (None, "last4", "redact", "null", "deny")


@dataclass
class Restriction:
    conditions: list[str] = field(default_factory=list)
    masks: dict[str, MaskKind] = field(default_factory=dict)
    hidden: bool = False

    def __bool__(self) -> bool:
        return bool(self.conditions or self.masks or self.hidden)


class Rulebook:
    """Raises `policy_error` for a rule that matches nothing: a misspelling must not switch a rule off."""

    def __init__(self, catalogue: Catalogue, rules: DataRules, source_prefix: str) -> None:
        """`source_prefix` comes before `schema.table` to reach the unprotected table."""
        self.is_empty = not (rules.tenancy or rules.row_filters or rules.masks)
        self.conversions: list[str] = []
        self._catalogue = catalogue
        self._source_prefix = source_prefix
        self._tenancy = rules.tenancy
        self._filters: dict[Relation, list[tuple[Column, RowFilter]]] = defaultdict(list)
        self._masks: dict[Relation, dict[str, MaskKind]] = defaultdict(dict)
        self._shared: set[Relation] = set()
        self._parents: dict[Relation, tuple[Column, Relation, Column]] = {}
        for rule in rules.row_filters:
            for relation, column in self._targets(rule.table, rule.column):
                self._filters[relation].append((column, rule))
                self.conversions += conditions.conversions(column, rule)
        for mask in rules.masks:
            self._add_mask(mask)
        if rules.tenancy:
            self._add_tenancy(rules.tenancy)

    def restriction(self, relation: Relation, beneath: list[Relation]) -> Restriction:
        """The rules for `relation` itself. `beneath` are the tables that a view reads."""
        own = self._own(relation, beneath)
        for child in relation.descendants:
            # Reading this table returns the child's rows too, without the child's stricter rules.
            theirs = self._own(child, [])
            own.hidden |= theirs.hidden or not set(theirs.conditions) <= set(own.conditions)
            own.hidden |= any(
                _strongest(theirs.masks.get(column.name), own.masks.get(column.name))
                != own.masks.get(column.name)
                for column in relation.columns
            )
        return own

    def tenant_column(self, relation: Relation) -> Column | None:
        return next(iter(_columns_named(relation, self._tenancy.column)), None) if self._tenancy else None

    def _own(self, relation: Relation, beneath: list[Relation]) -> Restriction:
        # A rule for every table has already filtered a view whose tables have that column.
        rows = [
            conditions.filter_condition(column, rule)
            for column, rule in self._filters[relation]
            if rule.table != "*" or not any(_columns_named(table, rule.column) for table in beneath)
        ]
        hidden = False
        if self._tenancy and not any(map(self.tenant_column, beneath)):
            tenant_rows = self._tenant_condition(relation, self._tenancy)
            rows += [tenant_rows] if tenant_rows else []
            hidden = not (tenant_rows or beneath or relation in self._shared)
        return Restriction(rows, self._masks_with_generated(relation), hidden)

    def _tenant_condition(self, relation: Relation, tenancy: Tenancy) -> str | None:
        if column := self.tenant_column(relation):
            return conditions.tenant_condition(column, tenancy.tenant)
        if relation not in self._parents:
            return None
        column, parent, parent_column = self._parents[relation]
        visible = self.restriction(parent, [])
        rows = ["FALSE"] if visible.hidden else visible.conditions
        return conditions.parent_condition(column, self._source_prefix + parent.sql_name, parent_column, rows)

    def _masks_with_generated(self, relation: Relation) -> dict[str, MaskKind]:
        """A generated column would give away the masked columns that it is computed from."""
        masks = dict(self._masks[relation])
        pending = list(masks)
        while pending:
            mention = re.compile(
                rf"(?<!\w){re.escape(pending.pop().replace('"', '""'))}(?!\w)", re.IGNORECASE
            )
            for column in relation.columns:
                if mention.search(column.formula or "") and masks.get(column.name) not in ("null", "deny"):
                    masks[column.name] = "null"
                    pending.append(column.name)
        return masks

    def _add_mask(self, rule: Mask) -> None:
        for relation, column in self._targets(rule.table, rule.column, every_column=rule.column == "*"):
            masks = self._masks[relation]
            masks[column.name] = _strongest(masks.get(column.name), rule.mask) or rule.mask

    def _add_tenancy(self, tenancy: Tenancy) -> None:
        self._targets("*", tenancy.column)
        for name in tenancy.shared_tables:
            self._shared.update(_with_descendants([self._one_table(name)]))
        for name, link in tenancy.parents.items():
            self._add_parent(name, link)
        for start in self._parents:
            relation, seen = start, set()
            while not self.tenant_column(relation):
                if relation in seen or relation not in self._parents:
                    raise policy_error(
                        f"The parents of {start.name!r} lead to no table with the tenant column."
                    )
                seen.add(relation)
                relation = self._parents[relation][1]

    def _add_parent(self, name: str, link: Parent) -> None:
        parent = self._one_table(link.parent)
        if parent.definition is not None:
            raise policy_error(f"The parent {link.parent!r} is a view. Name a table.")
        parent_column = self._targets(parent.name, link.parent_column)[0][1]
        for child, column in self._targets(name, link.column):
            self._parents[child] = (column, parent, parent_column)

    def _one_table(self, name: str) -> Relation:
        found = self._catalogue.named(name)
        if len(found) != 1:
            raise policy_error(f"A rule names the table {name!r}, which is absent or ambiguous.")
        return found[0]

    def _targets(self, table: str, column: str, every_column: bool = False) -> list[tuple[Relation, Column]]:
        relations = list(self._catalogue.relations.values()) if table == "*" else self._catalogue.named(table)
        targets = [
            (relation, match)
            for relation in _with_descendants(relations)
            for match in (relation.columns if every_column else _columns_named(relation, column))
        ]
        if not any(relation in relations for relation, _ in targets):
            raise policy_error(f"A rule names column {column!r} of table {table!r}, which the source lacks.")
        return targets


def _with_descendants(relations: list[Relation]) -> list[Relation]:
    return list(dict.fromkeys(member for one in relations for member in (one, *one.descendants)))


def _columns_named(relation: Relation, name: str) -> list[Column]:
    """Every case of `name`, the exact one first."""
    matches = [column for column in relation.columns if column.name.casefold() == name.casefold()]
    return sorted(matches, key=lambda column: column.name != name)


def _strongest(first: MaskKind | None, second: MaskKind | None) -> MaskKind | None:
    return max(first, second, key=_STRENGTH.index)
