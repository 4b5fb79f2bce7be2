"""Repairs arguments. Only what the validator refuses is touched, and it judges the result again."""

from collections.abc import Iterable
from typing import Any

from jsonschema_rs import ValidationError
from pydantic_core import to_json

from callwarden.validation.faults import field_of
from callwarden.validation.parsing import check_depth
from callwarden.validation.readings import ABSENT, Reading, as_choice, as_list, as_type, means_null
from callwarden.validation.schema import MAX_FAULTS, Schema
from callwarden.validation.shapes import follow
from callwarden_policy.errors import Fault

_MAX_ROUNDS = 8
_MAX_VALUES = 5_000
"""In larger arguments, a round repairs only the first fault."""
_MAX_ERRORS = 10_000
_MAX_BYTES_READ = 3 << 20
_ENVELOPES = ("arguments", "parameters", "args", "input", "properties")
_UNIONS = ("anyOf", "oneOf", "oneOfNotValid")

type _Edits = dict[tuple[str | int, ...], Reading]


def repair(schema: Schema, sent: dict[str, Any]) -> tuple[dict[str, Any], tuple[Fault, ...]]:
    """`sent` is not changed. What comes back may still be invalid, in the ways that have no sure repair."""
    if schema.is_valid(sent):
        return sent, ()
    arguments, repairs = _unwrapped(schema, sent)
    finder, made, bytes_read = _Finder(schema), len(repairs), 0
    for _ in range(_MAX_ROUNDS):  # A decoded container shows its own faults only in the next round.
        text = to_json(arguments)
        is_small = text.count(b",") + text.count(b"[") + text.count(b"{") <= _MAX_VALUES
        edits, _ = finder.edits(schema.errors(arguments, every=is_small))
        if not edits:
            break
        arguments = _edited(arguments, edits)
        if any(isinstance(each.value, (dict, list)) for each in edits.values()):
            check_depth(arguments)
        made += len(edits)
        for path, reading in list(edits.items())[: MAX_FAULTS - len(repairs)]:
            repairs.append(Fault(reading.code, f"{field_of(path)} {reading.message}", field_of(path)))
        bytes_read += 0 if is_small else len(text)
        if bytes_read > _MAX_BYTES_READ:
            break
    if made > len(repairs):
        repairs.append(Fault("more_repairs", f"{made - len(repairs)} more repairs were made."))
    return arguments, tuple(repairs)


def _unwrapped(schema: Schema, sent: dict[str, Any]) -> tuple[dict[str, Any], list[Fault]]:
    if len(sent) == 1:
        [(name, inner)] = sent.items()
        known = schema.document.get("properties", {})
        is_envelope = name in _ENVELOPES and name not in schema.names
        if is_envelope and isinstance(inner, dict) and inner.keys() <= known.keys():
            return inner, [Fault("unwrapped", f"The arguments were taken out of {name!r}.")]
    return sent, []


class _Finder:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._errors_left = _MAX_ERRORS

    def edits(self, errors: Iterable[ValidationError]) -> tuple[_Edits, bool]:
        """The sure edits, and whether they answer every error."""
        edits: _Edits = {}
        unanswered = set()
        for error in errors:
            self._errors_left -= 1
            if self._errors_left < 0:
                return {}, False
            path = tuple(error.instance_path)
            found, answered = self._for_error(error, path)
            edits.update((place, reading) for place, reading in found.items() if place not in edits)
            if not answered:
                unanswered.add(path)
        return edits, unanswered <= edits.keys()

    def _for_error(self, error: ValidationError, path: tuple[str | int, ...]) -> tuple[_Edits, bool]:
        kind, names = error.kind.name, self._schema.names
        given: Any = error.instance
        # A null under a name that the schema does not know may mean "clear this", so it is not dropped.
        may_be_left_out = bool(path) and path[-1] in names
        if given is None:
            return ({path: ABSENT}, True) if may_be_left_out else ({}, False)
        detail: dict[str, Any] = error.kind.as_dict()
        if kind in _UNIONS:
            return self._for_union(detail["context"], path)
        if kind in ("additionalProperties", "unevaluatedProperties"):
            nulls = [name for name in detail["unexpected"] if name in names and given[name] is None]
            return {(*path, name): ABSENT for name in nulls}, len(nulls) == len(detail["unexpected"])
        reading = None
        if kind == "type" and path:
            if isinstance(given, str):
                reading = as_type(given, detail["types"])
            if not reading and may_be_left_out and means_null(given):
                reading = ABSENT
            # Inside a list, [1, 2] could mean [[1], [2]] or [[1, 2]].
            if not reading and "array" in detail["types"] and isinstance(path[-1], str):
                root = self._schema.document
                reading = as_list(given, root, follow(root, error.schema_path[:-1]))
        elif kind in ("enum", "const") and isinstance(given, str):
            reading = as_choice(given, detail["options"] if kind == "enum" else [detail["expected_value"]])
        return ({path: reading}, True) if reading else ({}, False)

    def _for_union(
        self, branches: list[list[ValidationError]], path: tuple[str | int, ...]
    ) -> tuple[_Edits, bool]:
        """Every branch that could be repaired must ask for the same edits."""
        # A value that one branch takes the type of is never converted for another.
        fitting = [branch for branch in branches if _fits(branch, len(path))]
        found = [self.edits(branch) for branch in fitting or branches]
        if len(found) == 1:
            return found[0]
        whole = [edits for edits, answered in found if answered]
        whole = [edits for edits in whole if not _is_last_resort(edits.get(path))] or whole
        if whole and self._errors_left >= 0 and all(edits == whole[0] for edits in whole):
            return whole[0], True
        return {}, False


def _fits(branch: list[ValidationError], depth: int) -> bool:
    for error in branch:
        if len(error.instance_path) == depth:
            if error.kind.name in ("type", "enum", "const"):
                return False
            if error.kind.name in _UNIONS and not any(
                _fits(each, depth) for each in error.kind.as_dict()["context"]
            ):
                return False
    return True


def _is_last_resort(reading: Reading | None) -> bool:
    return reading is not None and reading.code in ("wrapped_in_list", ABSENT.code)


def _edited(value: Any, edits: _Edits) -> Any:
    """A copy that shares all that no edit touches."""
    below: dict[str | int, _Edits] = {}
    for path, reading in edits.items():
        below.setdefault(path[0], {})[path[1:]] = reading
    value = value.copy()
    for step, inner in below.items():
        if () not in inner:
            value[step] = _edited(value[step], inner)
        elif inner[()] is ABSENT:
            del value[step]
        else:
            value[step] = inner[()].value
    return value
