"""What a call's requests say about its failure: which grant was missing, and whether it may have had an effect."""

import re

from callwarden_policy.errors import CallError, Fault
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.limits import Stopped

_UNEXPLAINED = ("tool_crashed", "command_failed")
_SHOWN = 3
_WENT_DIRECT = re.compile(
    r"Name or service not known|failure in name resolution|Network is unreachable|Could not resolve host"
    r"|Connection refused|Connect call failed|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
)
ONLY_ROUTE = (
    "A tool has no network of its own. It reaches the hosts in its egress through the proxy in HTTPS_PROXY and "
    "HTTP_PROXY, which aiohttp uses only with trust_env=True."
)


def explained(error: CallError, passage: Passage | None, stderr: str, *, has_side_effects: bool) -> CallError:
    """A client's exception rarely shows the proxy's reason, so the reason is put first."""
    faults, retryable = error.faults, error.retryable
    obstacles = passage.obstacles if passage else []
    reasons = tuple(dict.fromkeys(each.faults[0] for each in obstacles))[-_SHOWN:]
    if error.code in _UNEXPLAINED and reasons:
        faults, retryable = (*reversed(reasons), *faults), obstacles[-1].retryable
    elif error.code in _UNEXPLAINED and _WENT_DIRECT.search(f"{error} {stderr}"):
        faults = (*faults, Fault("no_network", ONLY_ROUTE))
    elif not isinstance(error, Stopped):
        faults = (*faults, *(reason for reason in reasons if reason not in faults))
    in_doubt = has_side_effects and passage is not None and passage.unanswered
    return (Stopped if in_doubt else type(error))(*faults, retryable=retryable, retry_after=error.retry_after)


def notes(passage: Passage) -> str:
    """For the tool's author, whose code may have swallowed the refusal."""
    return "".join(dict.fromkeys(f"callwarden: {each}\n" for each in passage.obstacles[:20]))
