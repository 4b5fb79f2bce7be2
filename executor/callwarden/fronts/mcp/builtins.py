"""The two tools that hand out what earlier calls left: many clients give a model nothing but tools."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from callwarden.identity.caller import Caller
from callwarden.pipeline.artifacts import NoSuchArtifact
from callwarden.pipeline.release import Release, Stopping
from callwarden.pipeline.result import Result
from callwarden.registry.listing import Listing
from callwarden.validation.parameters import Parameters
from callwarden_policy.errors import CallError, Fault

GET_RESULT, READ_ARTIFACT = "get_call_result", "read_artifact"
SPARE_PREFIX = "callwarden_"
"""Goes before such a name for a caller who has a tool of their own by that name."""
_DEFAULT_WAIT_SECONDS, _MAX_WAIT_SECONDS = 10, 50  # Clients commonly give up on a request after 60 s.


def _listing(name: str, description: str, required: str, **properties: Any) -> Listing:
    schema = {"type": "object", "properties": properties, "required": [required]}
    return Listing(name, description, schema | {"additionalProperties": False}, "read", "1")


LISTINGS = {
    GET_RESULT: _listing(
        GET_RESULT,
        "Get the result of an earlier call that was held for a person's approval, or was still running. "
        "It neither approves nor repeats the call.",
        "call_id",
        call_id={"type": "string", "maxLength": 256, "description": "The call_id that the call returned."},
        wait_seconds={
            "type": "number",
            "minimum": 0,
            "maximum": _MAX_WAIT_SECONDS,
            "default": _DEFAULT_WAIT_SECONDS,
            "description": "How long to wait for the call to end.",
        },
    ),
    READ_ARTIFACT: _listing(
        READ_ARTIFACT,
        "Read a page of a large output or a file that an earlier call left as an artifact.",
        "artifact_id",
        artifact_id={"type": "string", "maxLength": 256, "description": "The id that the call returned."},
        offset={
            "type": "integer",
            "minimum": 0,
            "maximum": 2**53 - 1,
            "default": 0,
            "description": "The next_offset of the page before.",
        },
    ),
}
_PARAMETERS = {name: Parameters(listing.input_schema, {}, ()) for name, listing in LISTINGS.items()}
SPARE = {name: dataclasses.replace(each, name=SPARE_PREFIX + name) for name, each in LISTINGS.items()}


async def answer(
    name: str, text: str, release: Release, caller_now: Callable[[], Awaitable[Caller]], budget: int
) -> Result:
    caller, parameters = await caller_now(), _PARAMETERS[name]
    try:
        given = parameters.validate(parameters.read(text)[1], caller)
        if name == GET_RESULT:
            wait = given.get("wait_seconds", _DEFAULT_WAIT_SECONDS)
            return await release.get_call(caller_now, given["call_id"], wait)
        stored = await release.artifact(caller, given["artifact_id"])
        return Result(stored.call_id, "ok", stored.page(int(given.get("offset", 0)), budget))
    except CallError as error:
        return Result("").end_with(error)
    except NoSuchArtifact as error:
        return Result("").end("invalid", Fault("unknown_artifact", str(error), "artifact_id"))
    except Stopping as error:
        return Result("").end("failed", Fault("service_stopping", str(error)), retryable=True)
