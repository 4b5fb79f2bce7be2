"""Takes an analytics call into the jail, and answers what it asks on its way. The worker is not trusted."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from cachetools import TTLCache
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from callwarden.bi.action import AnalyticsAction
from callwarden.data.reader import Touched
from callwarden.pipeline.call import Call
from callwarden.pipeline.host import Host
from callwarden.pipeline.queries import Queries
from callwarden.store.tables import now
from callwarden_policy.errors import CallError, Denied, Failed, Fault, Invalid
from callwarden_sandbox.jail.image import Image, Interpreter
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job

log = logging.getLogger(__name__)

type Ask = Callable[[Call, dict[str, Any], bytes], Awaitable[bytes]]

_KEPT_BYTES = 4 << 20
_KEPT_SECONDS = 300
_ENTRY_OVERHEAD = 500
_NO_MODEL = Fault("no_model", "No model reads a source of this tenant. Tell the user.")
_NOT_AS_APPROVED = Fault(
    "approval_void",
    "The call's names mean something else than when it was held, so it did not run. Call again.",
)
_UNFIT = Fault(
    "model_unfit",
    "This needs a table or column that you may not read, or that does not fit the model. describe_model lists "
    "what you may use. If it is listed there, tell the model's author.",
)


class _Prepared(BaseModel):
    arguments: dict[str, Any]
    reading: tuple[str, str] | None


class _Kept(NamedTuple):
    text: bytes
    touched: Touched
    rules: bytes
    size: int


class Analyst:
    def __init__(self, sandbox: Sandbox, queries: Queries, host_for: Callable[[Call], Host]) -> None:
        self._sandbox, self._queries, self._host_for = sandbox, queries, host_for
        self.asks: dict[str, Ask] = {}
        """Further things that a tool may ask of the service with `ctx.ask_host`."""
        self._kept: TTLCache[Hashable, _Kept] = TTLCache(
            _KEPT_BYTES, _KEPT_SECONDS, getsizeof=lambda entry: entry.size
        )

    async def prepare(self, call: Call, action: AnalyticsAction) -> None:
        if not action.models:  # Whatever an outside policy says.
            raise Denied(_NO_MODEL)
        if action.missing:
            message = (
                f"This tool needs {', '.join(action.missing)}. Ask the operator to run: "
                f"pip install 'callwarden[{action.spec.extra}]'"
            )
            raise Failed(Fault("extra_missing", message))
        if not action.spec.prepares:
            return
        answer = await self._in_jail(call, action, "prepare")
        try:
            prepared = _Prepared.model_validate_json(answer)
            arguments = call.tool.parameters.validate(prepared.arguments, call.caller)
        except (Invalid, ValidationError) as error:
            raise Failed(Fault("tool_crashed", f"The tool resolved its arguments wrongly. {error}")) from None
        if call.held and arguments != call.validated:
            raise Denied(_NOT_AS_APPROVED)
        call.arguments, call.rows_read = arguments, 0
        if prepared.reading and prepared.reading[0] in call.tool.sources:
            try:
                call.touched = await self._queries.reader(call, prepared.reading[0]).touched(
                    prepared.reading[1]
                )
            except Invalid as error:
                raise _unfit(call, error) from None

    async def run(self, call: Call, action: AnalyticsAction) -> bytes:
        return await self._in_jail(call, action, "run")

    async def _in_jail(self, call: Call, action: AnalyticsAction, do: str) -> bytes:
        await self._queries.wait_for_sources(call)
        host, spec = self._host_for(call), action.spec
        refusals: dict[str, CallError] = {}

        async def answer(request: dict[str, Any], body: bytes) -> bytes:
            try:
                if request["ask"] == "models":
                    return action.text
                if request["ask"] == "query":
                    return await self._query(call, host, request)
                if request["ask"] == "keys" and (name := str(request["source"])) in call.tool.sources:
                    return await self._queries.reader(call, name).unique_columns(str(request["table"]))
                if ask := self.asks.get(str(request["ask"])):
                    return await ask(call, request, body)
                return await host.answer(request, body)
            except CallError as error:
                if request["ask"] == "query" and isinstance(error, Denied):
                    refusals["not_readable"] = error
                    raise Denied(Fault("not_readable", str(error))) from None
                refusals[error.code] = error
                raise

        order = {
            "do": do,
            "call": call.id,
            "module": spec.module,
            "models": action.digest,
            "now": now(),
            "rows": call.limits.rows,
        }
        body = to_json({"arguments": call.arguments, "masks": call.obligations.masks})
        job = Job(order, body, call.limits, answer, call.usage)
        session = (call.caller.scope, call.rights, action.digest) if spec.keeps_worker else None
        try:
            return await self._sandbox.run(_image(spec.template, call.caller.tenant), job, session)
        except CallError as error:
            if error.code == "tool_crashed":
                log.error("%s failed in call %s: %s", spec.name, call.id, job.stderr)
            raise refusals.get(error.code, error) from None  # The service's own refusal, with its status.
        finally:
            call.started |= job.started and call.committed

    async def _query(self, call: Call, host: Host, request: dict[str, Any]) -> bytes:
        """A column's type, that a value exists or how many keys there are is not worth a scan in every call."""
        key = None
        if request.get("keep") and (name := str(request.get("source"))) in call.tool.sources:
            view = await self._queries.reader(call, name).key()
            key = (view, call.result.revision, to_json([request.get("sql"), request.get("parameters")]))
            kept = self._kept.get(key)
            if kept and await self._rules(call, kept.touched) == kept.rules:
                return kept.text
        try:
            text = await host.answer(request, b"")
        except Invalid as error:
            raise _unfit(call, error) from None
        noted = call.queries[-1]
        if key and (noted["rows"] or request["keep"] == "any"):
            size = len(text) + len(key[2]) + _ENTRY_OVERHEAD
            if size < _KEPT_BYTES // 10:
                self._kept[key] = _Kept(text, noted["query"], await self._rules(call, noted["query"]), size)
        return text

    async def _rules(self, call: Call, touched: Touched) -> bytes:
        return to_json((await self._queries.authority.allow_reading(call, touched)).data_rules)


def _unfit(call: Call, error: Invalid) -> Failed:
    """The query is ours, and the engine's words could name what is hidden from the caller."""
    log.warning("A model's query does not fit, in call %s of %s: %s", call.id, call.tool.name, error)
    return Failed(_UNFIT)


@lru_cache(256)
def _image(template: str, tenant: str) -> Image:
    from callwarden_analytics.tooling.spec import specs

    alike = [spec for spec in specs() if spec.template == template and not AnalyticsAction(spec).missing]
    settings = to_json({"modules": sorted({spec.module for spec in alike})}).decode()
    return Image("callwarden_analytics.tooling.runner", Interpreter.own(), tenant, settings)
