"""The errors that both engines report."""

from callwarden_policy.errors import Failed, Fault, Invalid
from callwarden_policy.sql.text import refusal

_LESS_WORK = "Filter earlier, aggregate, or select fewer columns."


def memory_limit() -> Failed:
    return Failed(Fault("memory_limit", f"The query needs more memory than it may use. {_LESS_WORK}"))


def spill_limit() -> Failed:
    return Failed(Fault("spill_limit", f"The query needs more temporary disk than it may use. {_LESS_WORK}"))


def time_limit() -> Failed:
    return Failed(Fault("time_limit", f"The query ran longer than it may. {_LESS_WORK}"))


def source_busy() -> Failed:
    return Failed(Fault("source_busy", "The source is being written. Try again shortly."), retryable=True)


def source_unavailable(reason: str = "It cannot be reached or read.") -> Failed:
    """The driver's own text is left out: it holds paths, addresses and sometimes the password."""
    return Failed(Fault("source_unavailable", f"The source is unavailable. {reason}"), retryable=True)


def not_a_query() -> Invalid:
    return refusal("not_read_only", "The database accepts only one SELECT statement that changes nothing.")


def query_error(code: str, message: str) -> Invalid:
    return refusal(code, f"The database could not run the query: {message[:600]}")
