"""Answers what a jailed call asks of the service on its way. The worker is not trusted."""

import contextlib
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from callwarden.outside.egress import Egress
from callwarden.outside.hindsight import ONLY_ROUTE
from callwarden.pipeline.artifacts import Artifact
from callwarden.pipeline.call import Call
from callwarden.pipeline.progress import Progress
from callwarden.pipeline.queries import Queries, ToolQuery
from callwarden_policy.egress.grant import refuse
from callwarden_policy.egress.hosts import PORTS, Destination, bracketed
from callwarden_policy.errors import Denied, Failed, Fault
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.limits import MB, exceeded

MAX_FILES = 100


class _File(BaseModel):
    name: Annotated[str, Field(pattern=r"^[^/\\\x00-\x1f.][^/\\\x00-\x1f]{0,199}$")]
    media_type: Annotated[str, Field(pattern=r"^[\w.+-]{1,100}/[\w.+-]{1,100}$")]


class _Fetch(BaseModel):
    method: Annotated[str, Field(pattern=r"^[A-Z]{1,32}$")]
    url: str
    headers: dict[str, str]


class _Lookup(BaseModel):
    host: str
    port: str


class Host:
    def __init__(self, call: Call, queries: Queries, egress: Egress) -> None:
        self._call, self._queries, self._egress = call, queries, egress
        self.opened: Passage | None = None
        self.denial: Denied | None = None
        """The last one of a query."""

    def passage(self) -> Passage:
        """Most calls never need one."""
        if self.opened is None:
            self.opened = self._egress.for_call(self._call, only_reads=not self._call.has_side_effects)
        return self.opened

    async def answer(self, request: dict[str, Any], body: bytes) -> bytes:
        try:
            match request["ask"]:
                case "query":
                    return await self._queries.for_tool(self._call, ToolQuery.model_validate(request))
                case "fetch":
                    return await self._fetch(_Fetch.model_validate(request), body)
                case "lookup":
                    return to_json(self._why_not(_Lookup.model_validate(request)))
                case "progress":
                    if self._call.on_progress:
                        self._call.on_progress(self._call, Progress.model_validate(request))
                    return b"null"
                case _:
                    return self._save(_File.model_validate(request), body)
        except Denied as denial:
            self.denial = denial
            raise
        except ValidationError as error:
            fields = ", ".join(str(each["loc"][0]) for each in error.errors())
            raise Failed(
                Fault("tool_error", f"The tool gave ctx.{request['ask']} a malformed {fields}.")
            ) from None

    async def _fetch(self, asked: _Fetch, body: bytes) -> bytes:
        reply, content = await self.passage().fetch(asked.method, asked.url, asked.headers.items(), body)
        headers = {
            name.lower(): ", ".join(dict.fromkeys(reply.headers.getall(name))) for name in reply.headers
        }
        return to_json({"status": reply.status, "headers": headers}) + b"\n" + content

    def _why_not(self, lookup: _Lookup) -> str:
        """The tool tried to connect by itself."""
        passage, destination = self.passage(), None
        with contextlib.suppress(ValueError):
            port = PORTS.get(lookup.port, lookup.port or PORTS["https"])
            destination = Destination.of(f"{bracketed(lookup.host)}:{port}", 0)
        try:
            with passage.attempt("DIRECT", destination):
                if destination:
                    passage.grant.admit(destination)
                refuse(ONLY_ROUTE)
        except Denied as denial:
            return str(denial)

    def _save(self, file: _File, body: bytes) -> bytes:
        call = self._call
        if not call.committed:
            raise Failed(Fault("tool_error", "A business rule cannot save files."))
        saved = sum(artifact.size for artifact in call.artifacts)
        if len(call.artifacts) >= MAX_FILES or saved + len(body) > call.limits.output_mb * MB:
            raise exceeded("output_limit", call.limits)
        call.artifacts.append(Artifact.of_bytes(file.name, file.media_type, body, call.catalogue.settings))
        return to_json(call.artifacts[-1].reference)
