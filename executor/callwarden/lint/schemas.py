"""Whether a model can fill in a tool's parameters, what they cost, and what providers make of them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

from callwarden.lint.finding import Remark, Steps
from callwarden.providers.export import losses
from callwarden.providers.names import published
from callwarden.registry.listing import Listing
from callwarden.validation.shapes import Shape, alternatives, follow

MAX_DEPTH = 3
MAX_TOKENS = 1000
_BY_NOTE = {
    "schema_cut": ("provider_cuts", "Spell out that part, or make it smaller."),
    "long_description": ("provider_rewrites", "Shorten it."),
    "rule_in_description": ("provider_rewrites", "It is still enforced; use plain types to have it shown."),
    "not_strict": ("not_strict", "If you use strict mode, simplify that part."),
}


class _Parameter(NamedTuple):
    name: str
    shape: Any
    at: Steps
    depth: int


def _parameters(root: Shape) -> Iterator[_Parameter]:
    """At every depth, the shallowest first. A shape that several places refer to is entered once."""
    waiting, entered = [_Parameter("", root, (), 0)], set()
    for name, shape, at, depth in waiting:
        if not isinstance(shape, dict) or id(shape) in entered:
            continue
        entered.add(id(shape))
        for key, member in shape.get("properties", {}).items():
            waiting.append(
                _Parameter(f"{name}.{key}" if name else key, member, (*at, "properties", key), depth + 1)
            )
            yield waiting[-1]
        if shape.get("$ref", "").startswith("#"):
            steps = tuple(shape["$ref"].split("/")[1:])
            waiting.append(_Parameter(name, follow(root, steps), steps, depth))
        for keyword in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            part, inner = shape.get(keyword), name if keyword.endswith("Of") else f"{name}[]"
            if isinstance(part, list):
                waiting += (_Parameter(inner, each, (*at, keyword, n), depth) for n, each in enumerate(part))
            elif part:
                waiting.append(_Parameter(inner, part, (*at, keyword), depth))


def _explains_itself(root: Shape, shape: Any) -> bool:
    """An object is explained by its members, which are judged themselves."""
    shapes = list(alternatives(root, shape))
    shapes += [item for each in shapes for item in alternatives(root, each.get("items"))]
    return shape is False or any(
        each.get("description", "").strip() or "const" in each or each.get("properties") for each in shapes
    )


def tokens(tool: Listing) -> int:
    """An estimate: a token for four characters of ASCII, and for each other character."""
    text = to_json([tool.name, tool.description, tool.input_schema]).decode()
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 4) + len(text) - plain


def remarks(tool: Listing) -> Iterator[Remark]:
    root = tool.input_schema
    parameters = list(_parameters(root))
    described = {each.name for each in parameters if _explains_itself(root, each.shape)}
    for name, _, at, _ in parameters:
        if name not in described:
            described.add(name)
            message = (
                f"The parameter {name} has no description. Say what it means, with its unit or an example."
            )
            yield Remark("undescribed_parameter", message, ("parameters", *at))
    deepest = max(parameters, key=lambda each: each.depth, default=None)
    if deepest and deepest.depth > MAX_DEPTH:
        message = f"{deepest.name} is {deepest.depth} levels deep. Flatten to {MAX_DEPTH}, or split the tool."
        yield Remark("deep_nesting", message, ("parameters", *deepest.at))
    if (cost := tokens(tool)) > MAX_TOKENS:
        parts = {"the description": tool.description} | {
            f"the parameter {name}": shape for name, shape in root.get("properties", {}).items()
        }
        largest = max(parts, key=lambda part: len(to_json(parts[part])))
        yield Remark(
            "token_cost",
            f"It takes about {cost:,} tokens of every request that offers it. "
            f"Bring it under {MAX_TOKENS:,}; the largest part is {largest}.",
        )


def provider_remarks(tool: Listing) -> Iterator[Remark]:
    if (name := published(tool.name)) != tool.name:
        yield Remark(
            "provider_rewrites",
            f"Some providers refuse its name, so models see {name}. "
            "Use up to 64 letters, digits and underscores, beginning with a letter.",
        )
    providers: dict[tuple[str, str], list[str]] = {}
    for label, notes in losses(tool).items():
        for note in notes:
            # Strict mode moves nearly every bound into the description, and no author should drop them for that.
            if not (label.endswith("(strict)") and note.code == "rule_in_description"):
                providers.setdefault((note.code, note.message), []).append(label)
    for (code, message), labels in providers.items():
        rule, cure = _BY_NOTE.get(code, ("provider_rewrites", "Simplify it."))
        at = ("description" if code == "long_description" else "parameters",)
        yield Remark(rule, f"For {', '.join(labels)}: {message} {cure}", at)
