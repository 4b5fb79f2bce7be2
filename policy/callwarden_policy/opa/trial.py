"""Puts many inputs to a draft, in an OPA of its own. Nothing that it answers is enforced."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.answers import Decision
from callwarden_policy.opa.client import PolicyError, well_formed
from callwarden_policy.opa.draft import Draft
from callwarden_policy.opa.server import OpaServer

_PARTS = 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Fired(NamedTuple):
    hook: str
    place: str
    value: Any


class Answer(NamedTuple):
    decision: Decision | None
    fired: list[Fired]
    error: str = ""
    """Why there is no decision. The service would refuse the call with policy_error."""


class Trial:
    def __init__(
        self, opa: Path, draft: Draft, folder: Path | None = None, *, name_rules: bool = True
    ) -> None:
        self.draft, self._name_rules = draft, name_rules
        self._server = OpaServer(opa, draft.numbered if name_rules else draft.plain, folder, for_drafts=True)
        self._starting = asyncio.Lock()

    async def answers(self, inputs: Sequence[Mapping[str, Any]]) -> list[Answer]:
        """Raises SetupError if the rules exhaust their time or memory."""
        if not inputs:
            return []
        async with self._starting:
            if not self._server.is_running():
                await self._server.start()
        return await self._answers(inputs)

    async def _answers(self, inputs: Sequence[Mapping[str, Any]]) -> list[Answer]:
        cases = [
            {"input": each, "now": _nanoseconds(each) if self.draft.reads_clock else 0} for each in inputs
        ]
        try:
            replies = await self._server.client.value("trial/answers", {"cases": cases})
            if not isinstance(replies, list) or len(replies) != len(inputs):
                raise PolicyError("the rule `decision` is undefined")
        except PolicyError as error:
            if error.retryable:
                raise SetupError(
                    f"revision {self.draft.bundle.revision} ran out of time or memory ({error.detail})"
                ) from None
            if len(inputs) == 1:
                return [Answer(None, [], error.detail)]
            size = -(-len(inputs) // _PARTS)  # One input that fails takes the others' answers with it.
            parts = [await self._answers(inputs[at : at + size]) for at in range(0, len(inputs), size)]
            return [answer for part in parts for answer in part]
        return [self._answer(reply) for reply in replies]

    def _answer(self, reply: Mapping[str, Any]) -> Answer:
        rules = self.draft.rules
        try:
            decision, entries = reply["decision"], [entry for each in reply["fired"] for entry in each]
            if hidden := reply["hidden"]:
                entries = hidden if self._name_rules else []
                decision |= {"effect": "deny", "reasons": [reason for _, reason in entries] or hidden}
            fired = [Fired(rules[number].hook, rules[number].place, value) for number, value in entries]
        except (LookupError, TypeError, ValueError):
            return Answer(None, [], "the rules use names that Callwarden keeps for itself")
        try:
            return Answer(well_formed("decision", decision, Decision), fired)
        except PolicyError as error:
            return Answer(None, fired, error.detail)

    async def aclose(self) -> None:
        await self._server.close()


def _nanoseconds(policy_input: Mapping[str, Any]) -> int:
    return (datetime.fromisoformat(policy_input["time"]) - _EPOCH) // timedelta(microseconds=1) * 1000
