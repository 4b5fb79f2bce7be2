"""Turns the validator's errors into faults that a model can act on. They never quote a value."""

from collections.abc import Iterator, Sequence
from typing import Any

from jsonschema_rs import ValidationError
from pydantic_core import to_json

from callwarden.validation.shapes import Shape, alternatives, follow, types_of
from callwarden_policy.errors import Fault, did_you_mean, nearest

MASK = "the value"
_MAX_ACCEPTED = 100
_FORMATS = {"date": "2025-01-31", "date-time": "2025-01-31T09:30:00Z", "time": "09:30:00Z", "duration": "P3D"}

type Path = Sequence[str | int]


def field_of(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in path).removeprefix(
        "."
    )


def faults_of(error: ValidationError, schema: Shape) -> Iterator[Fault]:
    path, kind, detail = error.instance_path, error.kind.name, error.kind.as_dict()
    given: Any = error.instance
    field, shape = field_of(path), follow(schema, error.schema_path[:-1])
    subject = field or "The whole value"
    if kind == "required":
        yield _missing([*path, str(detail["property"])], shape, error.instance, schema)
    elif kind in ("additionalProperties", "unevaluatedProperties"):
        known = list(shape.get("properties", {}))
        for name in detail["unexpected"]:
            close = nearest(name, [each for each in known if each not in given])
            message = (
                f"{field_of([*path, name])} is not a known field.{did_you_mean(close) or ' Leave it out.'}"
            )
            yield Fault(
                "unknown_field", message, field_of([*path, name]), tuple(known[:_MAX_ACCEPTED]), close
            )
    elif kind in ("enum", "const"):
        yield _not_accepted(
            field, error.instance, detail["options"] if kind == "enum" else [detail["expected_value"]]
        )
    elif kind == "type":
        yield _wrong_type(field, detail["types"], _choices(schema, shape))
    elif kind in ("anyOf", "oneOf", "oneOfNotValid") and all(detail["context"]):
        yield from _of_closest_branch(error, detail["context"], schema)
    else:
        example = _FORMATS.get(detail["format"]) if kind == "format" else None
        message = f"{subject}: {error.message[:500]}." + (f" Write it like {example}." if example else "")
        yield Fault("invalid_value", message, field)


def _missing(path: Path, parent: Shape, given: Any, schema: Shape) -> Fault:
    known = parent.get("properties", {})
    shape = known.get(path[-1])
    message = f"{field_of(path)} is required"
    if types := types_of(schema, shape):
        message += f" ({' or '.join(sorted(types))})"
    stray = nearest(str(path[-1]), [name for name in list(given)[:_MAX_ACCEPTED] if name not in known])
    message += f"; rename {stray[:100]!r} if that is it." if stray else "."
    return Fault(
        "missing_field", message, field_of(path), _choices(schema, shape), str(path[-1]) if stray else ""
    )


def _not_accepted(field: str, given: Any, options: Sequence[Any]) -> Fault:
    close = (
        nearest(given, [each for each in options if isinstance(each, str)]) if isinstance(given, str) else ""
    )
    listed = ", ".join(to_json(each).decode() for each in options[:20]) + (
        ", ..." if len(options) > 20 else ""
    )
    message = f"{field or 'The whole value'} must be one of: {listed}.{did_you_mean(close)}"
    return Fault("invalid_choice", message, field, tuple(options[:_MAX_ACCEPTED]), close)


def _wrong_type(field: str, types: Sequence[str], choices: tuple[Any, ...]) -> Fault:
    return Fault(
        "wrong_type", f"{field or 'The whole value'} must be of type {' or '.join(types)}.", field, choices
    )


def _of_closest_branch(
    error: ValidationError, branches: list[list[ValidationError]], schema: Shape
) -> Iterator[Fault]:
    """The model most likely meant the branch that it missed by least."""
    depth, field = len(error.instance_path), field_of(error.instance_path)

    def here(branch: list[ValidationError], *kinds: str) -> bool:
        return any(each.kind.name in kinds and len(each.instance_path) == depth for each in branch)

    shape = follow(schema, error.schema_path[:-1])
    fitting = [branch for branch in branches if not here(branch, "type")]
    if not fitting:
        yield _wrong_type(field, sorted(types_of(schema, shape)), _choices(schema, shape))
    elif all(here(branch, "enum", "const") for branch in fitting) and _choices(schema, shape):
        yield _not_accepted(field, error.instance, _choices(schema, shape))
    else:
        for each in min(
            fitting, key=lambda branch: (any(e.kind.name == "const" for e in branch), len(branch))
        ):
            yield from faults_of(each, schema)


def _choices(schema: Shape, shape: Any) -> tuple[Any, ...]:
    listed = (
        [each["const"]] if "const" in each else each.get("enum", ()) for each in alternatives(schema, shape)
    )
    return tuple(value for values in listed for value in values)[:_MAX_ACCEPTED]
