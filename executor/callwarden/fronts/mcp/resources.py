"""Artifacts as MCP resources and content."""

import base64
import contextlib
import re
from typing import Any

from callwarden.fronts.messages import Malformed
from callwarden.identity.caller import Caller
from callwarden.pipeline.artifacts import NoSuchArtifact, Stored
from callwarden.pipeline.release import Release
from callwarden_policy.opa.client import PolicyError

_PREFIX = "callwarden://artifacts/"
_URI = re.compile(re.escape(_PREFIX) + r"(\w{1,64})(?:\?offset=([0-9]{1,18}))?")
_MAX_WHOLE_BYTES = 8 << 20
_MAX_INLINE_BYTES = 500_000
_MAX_NOTE_BYTES = 4000
_NOTES = ("text/plain", "text/markdown")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")

TEMPLATE = {
    "uriTemplate": _PREFIX + "{id}{?offset}",
    "name": "artifact",
    "description": "A file or a large output of one of your calls. With an offset, one page of it as JSON.",
}


async def read(release: Release, caller: Caller, uri: str, page_bytes: int) -> dict[str, Any]:
    if not (found := _URI.fullmatch(uri)):
        raise NoSuchArtifact
    stored = await release.artifact(caller, found[1])
    if found[2]:
        page = stored.page(int(found[2]), page_bytes)
        return {"uri": uri, "mimeType": "application/json", "text": page.decode()}
    if stored.artifact.size > _MAX_WHOLE_BYTES:
        raise Malformed(f"It has over {_MAX_WHOLE_BYTES} bytes. Read it in pages, from {uri}?offset=0.")
    return _whole(stored)


async def content(
    release: Release, caller: Caller, artifacts: list[dict[str, Any]], version: str
) -> list[dict[str, Any]]:
    """Links, and small pictures, sounds and notes themselves, as far as the revision has such content."""
    blocks, room = list[dict[str, Any]](), _MAX_INLINE_BYTES
    for each in artifacts:
        kind = each["media_type"]
        is_media = kind in _IMAGES or (kind.startswith("audio/") and version >= "2025-03-26")
        if each["size"] <= room and (is_media or (kind in _NOTES and each["size"] <= _MAX_NOTE_BYTES)):
            with contextlib.suppress(NoSuchArtifact, PolicyError):  # The call's result still stands.
                stored = await release.artifact(caller, each["id"])
                blocks.append(
                    {"type": kind.partition("/")[0], "data": _base64(stored), "mimeType": kind}
                    if is_media
                    else {"type": "resource", "resource": _whole(stored)}
                )
                room -= each["size"]
        if version >= "2025-06-18":
            link = {"uri": _PREFIX + each["id"], "name": each["name"], "mimeType": kind, "size": each["size"]}
            blocks.append({"type": "resource_link", **link})
    return blocks


def _whole(stored: Stored) -> dict[str, Any]:
    reference = stored.artifact.reference
    contents = {"uri": _PREFIX + reference["id"], "mimeType": reference["media_type"]}
    if stored.artifact.form == "base64":
        return contents | {"blob": _base64(stored)}
    return contents | {"text": b"".join(stored.stream()).decode()}


def _base64(stored: Stored) -> str:
    return base64.b64encode(b"".join(stored.stream())).decode()
