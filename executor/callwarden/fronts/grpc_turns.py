"""The RPCs of ToolService that speak a model provider's format."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import Iterable

from pydantic_core import to_json

from callwarden.core import Core
from callwarden.fronts import messages
from callwarden.fronts.grpc_door import Context, Door, origin_of
from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Request
from callwarden.pipeline.result import Result
from callwarden.plans import definition as plans
from callwarden.providers import export, formats, turn
from callwarden.providers.choice import Choice
from callwarden.providers.format import Answer, Format
from callwarden.providers.rendering import leading, model_text
from callwarden.providers.replies import whole_characters
from callwarden.providers.subsets import own_names
from callwarden.registry.listing import Listing
from callwarden.registry.tool import Tool
from callwarden.search import pair
from callwarden.v1 import tools_pb2 as pb
from callwarden_policy.errors import Invalid

_LARGE_REPLY = 20_000
_OPEN = (pb.STATUS_PENDING_APPROVAL, pb.STATUS_RUNNING)
_NO_SUCH_TOOL = "No tool of this name is available to you."
_TOO_LARGE = to_json(
    {"truncated": True, "notice": "The output is too large for this turn. GetCall has it whole."}
)


class Turns:
    def __init__(self, door: Door, core: Core) -> None:
        self._door, self._pipeline = door, core.pipeline

    async def SearchTools(self, request: pb.SearchToolsRequest, context: Context) -> pb.SearchToolsResponse:
        async with self._door.enter(context, request.end_user) as caller:
            found = await self._search(caller, request.query, request.limit, None)
            return pb.SearchToolsResponse(tools=map(messages.described, found))

    async def ExportTools(self, request: pb.ExportToolsRequest, context: Context) -> pb.ExportToolsResponse:
        async with self._door.enter(context, request.end_user) as caller:
            with messages.usable():
                format = formats.named(request.format)
                listings, missing = await self._listings(caller, request)
                work = functools.partial(export.export, format, listings, request.strict, request.page_token)
                is_quick = len(listings) < 200 and export.are_defined(format, listings, request.strict)
                page = work() if is_quick else await asyncio.to_thread(work)
            return pb.ExportToolsResponse(
                tools_json=page.tools.decode(),
                notes=[pb.ExportNote(**note._asdict()) for note in (*missing, *page.notes)],
                next_page_token=page.next_token,
            )

    async def RunTurn(self, request: pb.RunTurnRequest, context: Context) -> pb.RunTurnResponse:
        async with self._door.enter(context, request.end_user) as caller:
            messages.check_names(run_id=request.run_id, request_id=request.request_id)
            common = Request(
                "",
                run_id=request.run_id,
                request_id=request.request_id,
                max_output_bytes=messages.budget(request.max_output_bytes or turn.DEFAULT_OUTPUT_BYTES),
                origin=origin_of(request, context),
                only=await own_names(self._pipeline, caller, messages.only(request)),
            )
            with messages.usable():
                format, choice, text = (
                    formats.named(request.format),
                    Choice.of(request.tool_choice),
                    request.reply_json,
                )
                read = functools.partial(turn.read, format, text)
                reply, calls = read() if len(text) < _LARGE_REPLY else await asyncio.to_thread(read)
            if fault := turn.fault_of(reply, choice):
                told = _json(format.tell(fault.message))
                return pb.RunTurnResponse(turn=pb.Turn(messages_json=told, fault=messages.fault(fault)))
            results = await turn.run(self._pipeline, caller, calls, choice, common)
            room = turn.share(len(calls))
            ended = (
                _ended(call.id_json, call.name, result, room)
                for call, result in zip(calls, results, strict=True)
            )
            return pb.RunTurnResponse(turn=_turn(format, ended))

    async def AwaitTurn(self, request: pb.AwaitTurnRequest, context: Context) -> pb.AwaitTurnResponse:
        async with self._door.enter(context, request.end_user):
            with messages.usable():
                format = formats.named(request.format)
            if len(request.calls) > turn.MAX_CALLS:
                raise messages.Malformed(f"A turn has at most {turn.MAX_CALLS} calls.")
            caller = functools.partial(self._door.caller, context, request.end_user)

            async def now(call: pb.TurnCall) -> pb.TurnCall:
                if call.result.status not in _OPEN:
                    return call
                seconds = max(0.0, request.wait_seconds)
                result = await self._pipeline.release.get_call(caller, call.result.call_id, seconds)
                if result.status == "pending_approval":
                    return call
                result.replayed = call.result.replayed
                later = _ended(call.id_json, call.name, result, turn.share(len(request.calls)))
                later.result.repairs.extend(call.result.repairs)
                return later

            waits = [asyncio.ensure_future(now(call)) for call in request.calls]
            try:
                return pb.AwaitTurnResponse(turn=_turn(format, await asyncio.gather(*waits)))
            finally:
                for wait in waits:
                    wait.cancel()

    async def _listings(
        self, caller: Caller, request: pb.ExportToolsRequest
    ) -> tuple[list[Listing], list[export.Note]]:
        catalogue = self._pipeline.reloader.catalogue
        only = await own_names(self._pipeline, caller, messages.only(request))
        offered = {
            tool.name: tool.listing for tool in await self._pipeline.authority.offered(caller, catalogue)
        }
        # A workspace's own tool of such a name is the one that a call would reach.
        built_in = {each.name: offered.get(each.name, each) for each in pair.LISTINGS}
        chosen = {name: each for name, each in built_in.items() if request.pair or name in (only or ())}
        if request.plans or plans.LISTING.name in (only or ()):
            chosen[plans.LISTING.name] = offered.get(plans.LISTING.name, plans.LISTING)
        if request.query:
            found = await self._search(caller, request.query, request.limit, only)
            chosen |= {tool.name: tool.listing for tool in found}
        elif only is not None or not request.pair:
            chosen |= {name: each for name, each in offered.items() if only is None or name in only}
        missing = sorted(only.difference(offered, chosen)) if only and not request.page_token else []
        notes = [export.Note(name, "unknown_tool", _NO_SUCH_TOOL) for name in missing[: turn.MAX_CALLS]]
        return list(chosen.values()), notes

    async def _search(
        self, caller: Caller, query: str, limit: int, among: frozenset[str] | None
    ) -> list[Tool]:
        try:
            return await self._pipeline.finder.search(caller, query, limit, among)
        except Invalid as error:
            raise messages.Malformed(str(error)) from None


def _ended(id_json: str, name: str, result: Result, room: int) -> pb.TurnCall:
    """Everything that a result carries is bounded by the call's share of the reply."""
    aside = room // 8
    fitting = dataclasses.replace(
        result,
        output=result.output if len(result.output) <= room else _TOO_LARGE,
        faults=tuple(leading(result.faults, room * 3 // 4)),
        repairs=tuple(leading(result.repairs, aside)),
        arguments=result.arguments if len(to_json(result.arguments)) <= 2 * aside else None,
        stdout=result.stdout[: aside // 4],
        stderr=result.stderr[: aside // 4],
    )
    given = _id(id_json)
    shown = messages.result(fitting, whole_characters(given) if isinstance(given, str) else id_json)
    return pb.TurnCall(id_json=id_json, name=name, result=shown, text=model_text(fitting))


def _turn(format: Format, ended: Iterable[pb.TurnCall]) -> pb.Turn:
    calls = list(ended)
    answers = [
        Answer(_id(each.id_json), each.name, each.text, each.result.status != pb.STATUS_OK) for each in calls
    ]
    return pb.Turn(messages_json=_json(format.answer(answers) if answers else []), calls=calls)


def _id(id_json: str) -> object:
    try:
        return json.loads(id_json or "null")
    except (ValueError, RecursionError):
        return id_json


def _json(value: object) -> str:
    return whole_characters(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
