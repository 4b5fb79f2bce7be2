"""A compiled JSON Schema. Formats are asserted, and no reference leaves the document."""

import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jsonschema_rs
from pydantic_core import to_json

from callwarden.validation.faults import MASK, Path, faults_of
from callwarden.validation.shapes import Shape, alternatives, names_in, types_of
from callwarden_policy.errors import Fault

MAX_FAULTS = 50
_FULLY_EXPLAINED_BYTES = 50_000
_DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


class Schema:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self._soles: dict[tuple[int, str], Shape] = {}
        try:
            self._validator = jsonschema_rs.validator_for(
                document, validate_formats=True, mask=MASK, offline=True
            )
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            at = "/".join(map(str, getattr(error, "instance_path", ())))
            is_older = "$schema" not in document and jsonschema_rs.meta.is_valid(document | _DRAFT_7)
            hint = f'. If it is draft 7, add "$schema": "{_DRAFT_7["$schema"]}"' if at and is_older else ""
            raise ValueError(
                f"this is not a valid JSON Schema{at and f' at {at}'}: {error.message}{hint}"
            ) from None
        self.is_valid = self._validator.is_valid

    def faults(self, value: Any) -> list[Fault]:
        if self._validator.is_valid(value):
            return []
        errors = self.errors(value, every=len(to_json(value)) <= _FULLY_EXPLAINED_BYTES)
        faults = (fault for error in errors for fault in faults_of(error, self.document))
        # A value of the wrong type also fails every other check of its field; one fault says it all.
        found = list(itertools.islice(faults, MAX_FAULTS))
        mistyped = {fault.field for fault in found if fault.code == "wrong_type"}
        return [fault for fault in found if fault.code == "wrong_type" or fault.field not in mistyped]

    def errors(self, value: Any, *, every: bool) -> Iterable[jsonschema_rs.ValidationError]:
        """The validator builds every error before it gives one, which for a large value would stall other calls."""
        if every:
            return self._validator.iter_errors(value)
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as first:
            return [first]
        return []

    @cached_property
    def names(self) -> frozenset[str]:
        """Every property that is declared, at any depth."""
        return names_in(self.document)

    def complete(self, valid: dict[str, Any]) -> dict[str, Any]:
        """Writes in the defaults, so that policy judges them too, and makes 5.0 a 5 where integers are due."""
        added: list[Path] = []
        completed: dict[str, Any] = self._complete(self.document, valid, (), added, set())
        if not added or self._validator.is_valid(completed):
            return completed
        # Some schemas have a default that they would refuse, such as null for a number.
        refused = {tuple(error.instance_path) for error in self._validator.iter_errors(completed)}
        unfit = {tuple(path) for path in added if any(each[: len(path)] == path for each in refused)}
        completed = self._complete(self.document, valid, (), [], unfit)
        return completed if self._validator.is_valid(completed) else valid

    def with_defaults(self, value: dict[str, Any]) -> dict[str, Any]:
        """Every default, whether or not the result is valid. For comparing arguments, never for running them."""
        completed: dict[str, Any] = self._complete(self.document, value, (), [], set())
        return completed

    def _complete(self, shape: Any, value: Any, path: Path, added: list[Path], unfit: set[Any]) -> Any:
        if isinstance(value, float) and value.is_integer():
            types = types_of(self.document, shape)
            return int(value) if "integer" in types and "number" not in types else value
        if isinstance(value, list) and (items := self._sole(shape, "items")):
            return [
                self._complete(items, each, (*path, index), added, unfit)
                if isinstance(each, dict | list | float)
                else each
                for index, each in enumerate(value)
            ]
        if isinstance(value, dict):
            known, others = self._sole(shape, "properties"), self._sole(shape, "additionalProperties")
            value = {
                name: self._complete(known.get(name, others), each, (*path, name), added, unfit)
                for name, each in value.items()
            }
            for name, member in known.items():
                if (
                    name not in value
                    and isinstance(member, dict)
                    and "default" in member
                    and (*path, name) not in unfit
                ):
                    value[name] = member["default"]
                    added.append((*path, name))
        return value

    def _sole(self, shape: Any, keyword: str) -> Shape:
        """With several candidates, it is not known which one the value means."""
        if not shape:
            return {}
        if (key := (id(shape), keyword)) not in self._soles:
            found = [each[keyword] for each in alternatives(self.document, shape) if keyword in each]
            self._soles[key] = found[0] if len(found) == 1 and isinstance(found[0], dict) else {}
        return self._soles[key]
