"""Between the pipeline's values and the proto's messages."""

import contextlib
from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from callwarden.pipeline.call import MAX_INLINE_BYTES
from callwarden.pipeline.result import Result
from callwarden.providers.names import published
from callwarden.providers.rendering import shortened
from callwarden.providers.replies import Unusable
from callwarden.registry.tool import Tool
from callwarden.v1 import tools_pb2 as pb
from callwarden_policy.errors import Fault

_MAX_NAME = 256
_MAX_SUBSET = 10_000
_MIN_OUTPUT_BYTES = 1000
_PAGE_BYTES = 2_000_000


class Malformed(Exception):
    pass


@contextlib.contextmanager
def usable() -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise Malformed(str(error)) from None


def check_names(**fields: str) -> None:
    for name, value in fields.items():
        if len(value) > _MAX_NAME or not value.isprintable():
            raise Malformed(f"{name} must be at most {_MAX_NAME} printable characters.")


def budget(max_output_bytes: int) -> int:
    if 0 < max_output_bytes < _MIN_OUTPUT_BYTES:
        raise Malformed(f"max_output_bytes must be at least {_MIN_OUTPUT_BYTES}.")
    return min(max_output_bytes or MAX_INLINE_BYTES, MAX_INLINE_BYTES)


def only(request: pb.CallRequest | pb.ExportToolsRequest | pb.RunTurnRequest) -> frozenset[str] | None:
    if not request.HasField("only"):
        return None
    if len(request.only.names) > _MAX_SUBSET:
        raise Malformed(f"only takes at most {_MAX_SUBSET} names.")
    for name in request.only.names:
        check_names(only=name)
    return frozenset(request.only.names)


def result(ended: Result, tool_call_id: str = "") -> pb.Result:
    return pb.Result(
        call_id=ended.call_id,
        status=pb.Status.Value(f"STATUS_{ended.status.upper()}"),
        output_json=ended.output.decode(errors="replace"),
        error=pb.Error(
            faults=map(fault, ended.faults[:50]),
            retryable=ended.retryable,
            retry_after_seconds=ended.retry_after,
        )
        if ended.faults
        else None,
        arguments_json="" if ended.arguments is None else to_json(ended.arguments).decode(),
        replayed=ended.replayed,
        tool_call_id=tool_call_id,
        policy_revision=ended.revision,
        cache_age_seconds=ended.cache_age,
        stdout=ended.stdout,
        stderr=ended.stderr,
        repairs=map(fault, ended.repairs),
        artifacts=[pb.Artifact(**artifact) for artifact in ended.artifacts],
    )


def fault(found: Fault) -> pb.Fault:
    found = shortened(found)
    listed = to_json(found.accepted).decode() if found.accepted else ""
    return pb.Fault(
        code=found.code,
        message=found.message,
        field=found.field,
        accepted_json=listed,
        nearest=found.nearest,
    )


def page_of_tools(tools: Iterable[Tool], after: str) -> pb.ListToolsResponse:
    page, size = pb.ListToolsResponse(), 0
    for tool in tools:
        if tool.name <= after:
            continue
        if size > _PAGE_BYTES:
            page.next_page_token = page.tools[-1].name
            break
        page.tools.append(described(tool))
        size += page.tools[-1].ByteSize()
    return page


def described(tool: Tool) -> pb.Tool:
    shown = tool.listing
    return pb.Tool(
        name=shown.name,
        display_name=shown.display_name or shown.name,
        description=shown.description,
        input_schema_json=to_json(shown.input_schema).decode(),
        output_schema_json=to_json(shown.output_schema).decode() if shown.output_schema else "",
        category=shown.category,
        risk=shown.risk,
        labels=shown.labels,
        version=shown.version,
        published_name=published(shown.name),
    )
