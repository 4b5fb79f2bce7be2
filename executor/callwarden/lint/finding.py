"""What lint reports."""

from typing import NamedTuple

LEVELS = ("note", "warning", "error")
RULES = {
    "does_not_load": "error",
    "missing_description": "error",
    "vague_description": "warning",
    "undescribed_parameter": "warning",
    "near_duplicate": "warning",
    "deep_nesting": "warning",
    "token_cost": "warning",
    "provider_cuts": "warning",
    "provider_rewrites": "note",
    "not_strict": "note",
    "many_tools": "note",
}

type Steps = tuple[str | int, ...]


class Remark(NamedTuple):
    rule: str
    message: str
    at: Steps = ()
    """Within the tool's declaration."""


class Finding(NamedTuple):
    file: str
    line: int
    level: str
    rule: str
    tool: str
    message: str
