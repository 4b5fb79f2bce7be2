"""The SQL guard: admits one read-only statement, by allowlist, and finds what it reads."""

from callwarden_policy.sql.statement import check_statement
from callwarden_policy.sql.text import Dialect

__all__ = ["Dialect", "check_statement"]
