"""Keeps users' text as text in SQL."""

import glob
from pathlib import Path


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_pattern(path: Path) -> str:
    """DuckDB's readers take every path for a pattern."""
    return glob.escape(str(path))


def matches(value: str, pattern: str) -> str:
    return f"regexp_full_match({value}, {literal(pattern)})"


def replaced(value: str, pattern: str, replacement: str) -> str:
    return f"regexp_replace({value}, {literal(pattern)}, {literal(replacement)}, 'g')"
