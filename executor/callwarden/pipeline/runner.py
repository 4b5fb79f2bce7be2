"""Takes a call into the jail: to prepare it, and to run it."""

import functools
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from callwarden.data.reader import Table
from callwarden.pipeline.artifacts import Artifact
from callwarden.pipeline.call import Call
from callwarden.pipeline.queries import Queries, ToolQuery
from callwarden.registry.tool import SqlAction, Step
from callwarden.validation.parsing import parse_arguments
from callwarden_policy.errors import Failed, Fault, Invalid
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import MB, exceeded

MAX_FILES = 100


class _File(BaseModel):
    name: Annotated[str, Field(pattern=r"^[^/\\\x00-\x1f.][^/\\\x00-\x1f]{0,199}$")]
    media_type: Annotated[str, Field(pattern=r"^[\w.+-]{1,100}/[\w.+-]{1,100}$")]


class Runner:
    def __init__(self, sandbox: Sandbox, queries: Queries) -> None:
        self._sandbox, self._queries = sandbox, queries

    async def apply_rules(self, call: Call, step: Step) -> None:
        """Validators may rewrite the arguments here. What they give must pass the schema as well."""
        answer, parameters = await self._step(call, step), call.tool.parameters
        try:
            rewritten = parse_arguments(answer.decode(errors="replace"))
            call.arguments = parameters.validate(parameters.unbound(rewritten), call.caller)
        except Invalid as error:
            message = (
                f"The tool's validators made arguments that its schema refuses. Tell its author. {error}"
            )
            raise Failed(Fault("tool_crashed", message)) from None

    async def find_what_it_reads(self, call: Call) -> None:
        if isinstance(call.tool.action, SqlAction):
            await self._queries.prepare(call, call.tool.action)

    async def run(self, call: Call) -> bytes | Table:
        if isinstance(call.tool.action, SqlAction):
            return await self._queries.run(call, call.tool.action)
        return await self._step(call, call.tool.action)

    async def _step(self, call: Call, step: Step) -> bytes:
        await self._queries.wait_for_sources(call)
        about = {
            "call_id": call.id,
            "idempotency_key": call.request.idempotency_key or None,
            **call.caller.facts,
        }
        request = {**step.request, "call": about, "max_bytes": call.limits.output_mb * MB}
        job = Job(
            request, to_json(call.arguments), call.limits, functools.partial(self._answer, call), call.usage
        )
        try:
            return await self._sandbox.run(step.code.image(call.caller.tenant), job)
        finally:
            call.started = job.started and call.committed
            call.result.stdout += job.stdout
            call.result.stderr += job.stderr

    async def _answer(self, call: Call, request: dict[str, Any], body: bytes) -> bytes:
        try:
            if request["ask"] == "query":
                return await self._queries.for_tool(call, ToolQuery.model_validate(request))
            file = _File.model_validate(request)
        except ValidationError as error:
            fields = ", ".join(str(each["loc"][0]) for each in error.errors())
            raise Failed(
                Fault("tool_error", f"The tool gave ctx.{request['ask']} a malformed {fields}.")
            ) from None
        if not call.committed:
            raise Failed(Fault("tool_error", "A business rule cannot save files."))
        saved = sum(artifact.size for artifact in call.artifacts)
        if len(call.artifacts) >= MAX_FILES or saved + len(body) > call.limits.output_mb * MB:
            raise exceeded("output_limit", call.limits)
        call.artifacts.append(Artifact.of_bytes(file.name, file.media_type, body, call.catalogue.settings))
        return to_json(call.artifacts[-1].reference)
