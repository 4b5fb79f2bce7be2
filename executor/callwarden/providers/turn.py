"""Runs the calls of one reply, each through the pipeline and all at once."""

import asyncio
import dataclasses
import hashlib
from collections import Counter
from typing import NamedTuple

from callwarden.identity.caller import Caller
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.call import Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.result import Result
from callwarden.providers import formats
from callwarden.providers.choice import Choice
from callwarden.providers.format import Format
from callwarden.providers.names import original
from callwarden.providers.replies import Asked, Reply, Unusable, exact_text, parse, whole_characters
from callwarden.providers.subsets import own_names
from callwarden_policy.errors import CallError, Denied, Fault, Invalid

MAX_CALLS = 128
SHARED_BYTES = 640_000
"""An output is sent as a result, as a text and, escaped, in a message. Even so a turn stays under 4 MB."""
DEFAULT_OUTPUT_BYTES = 100_000
_MAX_NAME = 256
_MAX_IDS_BYTES = 100_000
_CALL_CUT_OFF = Fault(
    "reply_cut_off",
    "Your reply was cut off, so this call did not run. If it was too long, send it again, shorter.",
)
_ONE_AT_A_TIME = Fault("one_call_only", "Only one call may run in a turn. Send this one again by itself.")
_CUT_OFF = Fault("reply_cut_off", "Your reply was cut off before its end. Go on, more briefly.")
_MALFORMED = Fault("malformed_call", "Your tool call could not be read, so it did not run. Send it again.")


class Written(NamedTuple):
    """A call as text that the pipeline and the proto can carry."""

    id_json: str
    id: str
    name: str
    arguments: str
    cut_off: bool


def read(format: Format, text: str) -> tuple[Reply, list[Written]]:
    try:
        reply = formats.read(format, parse(text))
        if len(reply.calls) > MAX_CALLS:
            raise Unusable(f"The reply has {len(reply.calls)} calls, and a turn takes {MAX_CALLS}.")
        calls = [_written(call) for call in reply.calls]
    except RecursionError:
        raise Unusable("The reply is nested too deeply.") from None
    if sum(len(call.id_json.encode()) for call in calls) > _MAX_IDS_BYTES:
        raise Unusable(f"The ids of the calls are over {_MAX_IDS_BYTES} bytes.")
    return reply, calls


def fault_of(reply: Reply, choice: Choice) -> Fault | None:
    """Why a reply without calls is no answer."""
    if reply.calls:
        return None
    if reply.malformed_call or reply.cut_off:
        return _MALFORMED if reply.malformed_call else _CUT_OFF
    which = " or ".join(sorted(choice.names or ())[:20]) or "a tool"
    return Fault("tool_required", f"This step needs a tool call. Call {which}.") if choice.required else None


def share(count: int) -> int:
    return SHARED_BYTES // max(count, 1)


async def run(
    pipeline: Pipeline, caller: Caller, calls: list[Written], choice: Choice, common: Request
) -> list[Result]:
    known = pipeline.reloader.catalogue.tools
    chosen = await own_names(pipeline, caller, choice.names)
    narrowed = chosen if chosen is None or common.only is None else chosen & common.only
    seen = Counter[str]()

    def request(index: int, call: Written) -> Request:
        seen[call.id] += 1
        refusal: CallError | None = Invalid(_CALL_CUT_OFF) if call.cut_off else None
        return dataclasses.replace(
            common,
            tool=call.name,
            published=True,
            arguments=call.arguments,
            # Two calls that share an id are still two requests, which matters to a repeatable tool.
            tool_call_id=f"{call.id}#{seen[call.id]}" if call.id and seen[call.id] > 1 else call.id,
            request_id=common.request_id and f"{common.request_id}/{index}",
            max_output_bytes=min(common.max_output_bytes, share(len(calls))),
            # The choice is of what the model writes. If that is call_tool, `only` alone bounds what it runs.
            only=common.only if original(call.name, known) in (chosen or ()) or chosen is None else narrowed,
            refusal=Denied(_ONE_AT_A_TIME) if choice.single and index else refusal,
        )

    async def call(asked: Request) -> Result:
        try:
            return await pipeline.call(caller, asked)
        except Overloaded as error:
            return Result("").end("failed", Fault("overloaded", str(error)), retryable=True)

    return await asyncio.gather(*[call(request(index, each)) for index, each in enumerate(calls)])


def _written(call: Asked) -> Written:
    id_json = "" if call.id is None else exact_text(call.id)
    recorded = call.id if isinstance(call.id, str) else id_json
    if len(recorded) > _MAX_NAME or not recorded.isprintable():  # Some gateways put a signature in the id.
        recorded = f"sha256:{hashlib.sha256(id_json.encode()).hexdigest()}"
    name = call.name if isinstance(call.name, str) else ""
    name = name if name.isprintable() else repr(name)[1:-1]
    if isinstance(call.arguments, str | None):
        arguments = whole_characters(call.arguments or "")
    else:
        arguments = exact_text(call.arguments)
    return Written(id_json, recorded, name[:_MAX_NAME], arguments, call.cut_off)
