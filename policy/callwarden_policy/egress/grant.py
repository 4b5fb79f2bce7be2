"""What one call may reach. Each refusal names the grant that is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from callwarden_policy.egress.hosts import Destination
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import Denied, Fault

READING = ("GET", "HEAD")
_PATH_SHOWN = 200


class Bound(NamedTuple):
    """A request must also fit one of these rules."""

    owner: str
    rules: Sequence[Rule]


def refuse(message: str) -> NoReturn:
    raise Denied(Fault("egress_denied", message))


@dataclass(frozen=True)
class Grant:
    rules: Sequence[Rule] = ()
    bounds: Sequence[Bound] = ()
    only_reads: bool = False
    for_reads: Sequence[Rule] = ()
    """Where a tool that only reads may use other methods too."""
    why_not: str = ""
    """Said for any destination outside the rules, where adding a rule is not the cure."""

    def admit(self, destination: Destination) -> list[Rule]:
        """The rules that reach the destination. Raises Denied if none does."""
        rules = [rule for rule in self.rules if rule.reaches(destination)]
        if not rules:
            cure = self.why_not or f"Its author must add '{destination}' to its egress."
            refuse(f"The tool may not reach {destination}. {cure}")
        for bound in self.bounds:
            if not any(rule.reaches(destination) for rule in bound.rules):
                refuse(f"{bound.owner} does not let this call reach {destination}.")
        return rules

    def judge(self, destination: Destination, method: str, path: str) -> list[Rule]:
        """The rules that permit the request. Raises Denied if none does."""
        rules = [rule for rule in self.admit(destination) if rule.permits(method, path)]
        request = f"{method} {path[:_PATH_SHOWN]} at {destination}"
        if not rules:
            refuse(f"The tool may not {request}. The methods or paths of its egress grant leave that out.")
        for bound in self.bounds:
            if not _any_permits(bound.rules, destination, method, path):
                refuse(f"{bound.owner} does not let this call {request}.")
        writes = self.only_reads and method not in READING
        if writes and not _any_permits(self.for_reads, destination, method, path):
            refuse(
                f"A read tool may only GET and HEAD, not {request}. "
                "It needs a higher risk tier, or a read_egress rule in policy."
            )
        return rules


def _any_permits(rules: Sequence[Rule], destination: Destination, method: str, path: str) -> bool:
    return any(rule.reaches(destination) and rule.permits(method, path) for rule in rules)
