"""Hands earlier results to the tools that draw and export them, with all that policy knew of those results."""

from collections.abc import Iterator
from typing import Any

from callwarden.data.reader import Touched
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call
from callwarden.pipeline.grounds import REFERRING, Ground, inherit_labels
from callwarden.pipeline.recent import KEPT_MINUTES
from callwarden.pipeline.release import Release
from callwarden_policy.errors import Denied, Failed, Fault, Invalid

MAX_BYTES = 24 << 20
_NOT_KEPT = (
    "You have no result with this call_id. Results that hold rows are kept for up to "
    f"{KEPT_MINUTES} minutes, or longer if the call had an idempotency key. Make that call again, and pass its "
    "new call_id."
)
_WITHHELD = "Your rights have changed since that call, so its result is withheld. Make that call again."
_STRICTER = Fault(
    "policy_denied",
    "Policy hides rows or columns from this tool that the earlier result may hold. Tell the user.",
)


async def resolve(call: Call, release: Release) -> None:
    """Finds the results that a call names. Policy then judges it as if it read what they read."""
    if call.tool.name not in REFERRING or call.tool.action.kind != "analytics":
        return
    grounds: dict[str, Ground] = {}
    for field, call_id in _named(call.arguments):
        try:
            referred, applied = await release.referred(call.caller, call_id)
        except Denied:
            raise Denied(Fault("rights_changed", _WITHHELD, field)) from None
        except Invalid:
            raise Invalid(Fault("unknown_result", _NOT_KEPT, field)) from None
        call.referred[call_id] = referred.output
        call.applied += applied
        own, *earlier = referred.grounds
        for ground in (own.having_given(referred.output), *earlier):
            if ground.call_id not in grounds or ground.output is not None or ground.is_unsearchable:
                grounds[ground.call_id] = ground
        if sum(map(len, call.referred.values())) > MAX_BYTES:
            message = f"The results have over {MAX_BYTES >> 20} MB together. Take fewer, or smaller ones."
            raise Invalid(Fault("too_large", message, field))
    call.grounds = list(grounds.values())
    inherit_labels(call, call.grounds)
    call.touched = next(iter(_read(call)), call.touched)


async def answer(authority: Authority, call: Call, request: dict[str, Any], _: bytes) -> bytes:
    """The jail asks for a result, now that policy has allowed the call."""
    if (output := call.referred.get(str(request.get("call_id")))) is None:
        raise Failed(Fault("tool_crashed", "The tool asked for a result that its call does not name."))
    rules = list(call.obligations.data_rules)
    for touched in _read(call)[1:]:
        rules += (await authority.allow_reading(call, touched)).data_rules
    # A finished result cannot be filtered or masked again.
    for touched, applied in call.applied:
        tables = {"*", *(name for table in touched.tables for name in _spellings(table))}
        for rule in rules:
            if rule.source == touched.source and tables & _spellings(rule.table) and rule not in applied:
                raise Denied(_STRICTER)
    return output


def _spellings(table: str) -> set[str]:
    return {table.casefold(), table.casefold().rpartition(".")[2]}


def _named(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from ((name, arguments[name]) for name in ("result", "chart") if name in arguments)
    yield from ((f"results[{n}]", each) for n, each in enumerate(arguments.get("results", ())))


def _read(call: Call) -> list[Touched]:
    """One for each source."""
    read = [touched for ground in call.grounds for touched in ground.touched if touched.source]
    return [
        Touched(
            source=source,
            tables=sorted({name for each in read if each.source == source for name in each.tables}),
            columns=sorted({name for each in read if each.source == source for name in each.columns}),
        )
        for source in dict.fromkeys(each.source for each in read)
    ]
