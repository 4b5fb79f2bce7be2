"""The audit's operations, as exchanges that the two clients share."""

import json
from collections.abc import Iterable
from typing import Any, TypedDict

from callwarden.client.exchanges import Exchange, Exchanges
from callwarden.v1 import audit_pb2 as pb

type AuditRecord = dict[str, Any]

_MAX_PAGE = 1000


class AuditFilter(TypedDict, total=False):
    """Times are ISO 8601, in UTC unless they have an offset; or how long ago, such as "24h"."""

    tenant: str
    subject: str
    end_user: str
    tool: str
    status: str
    code: str
    kind: str
    call_id: str
    run_id: str
    trace_id: str
    since: str
    until: str


def search(exchanges: Exchanges, limit: int, filters: AuditFilter) -> Exchange[tuple[list[AuditRecord], str]]:
    """The newest records, oldest first, and the position from which to follow."""
    request, found, position = pb.SearchAuditRequest(filter=pb.AuditFilter(**filters)), list[str](), ""
    while len(found) < limit:
        request.page_size = min(limit - len(found), _MAX_PAGE)
        page = yield from exchanges._retried("SearchAudit", request)
        found += page.records_json
        request.page_token, position = page.next_page_token, position or page.position
        if not page.next_page_token:
            break
    return records(reversed(found)), position


def story(exchanges: Exchanges, call_id: str) -> Exchange[dict[str, Any]]:
    response = yield from exchanges._retried("GetCallStory", pb.GetCallStoryRequest(call_id=call_id))
    return dict(json.loads(response.story_json))


def counts(exchanges: Exchanges, since: str, until: str, step: str, tenant: str) -> Exchange[dict[str, Any]]:
    request = pb.CountCallsRequest(since=since, until=until, step=step, tenant=tenant)
    return dict(json.loads((yield from exchanges._retried("CountCalls", request)).counts_json))


def checkpoint(exchanges: Exchanges, tenant: str) -> Exchange[tuple[dict[str, Any], str]]:
    response = yield from exchanges._retried("GetCheckpoint", pb.GetCheckpointRequest(tenant=tenant))
    return json.loads(response.checkpoint_json), response.public_key_pem


def follow_request(position: str, filters: AuditFilter) -> pb.FollowAuditRequest:
    return pb.FollowAuditRequest(filter=pb.AuditFilter(**filters), position=position)


def export_request(form: str, filters: AuditFilter) -> pb.ExportAuditRequest:
    return pb.ExportAuditRequest(filter=pb.AuditFilter(**filters), format=form)


def records(texts: Iterable[str]) -> list[AuditRecord]:
    return [json.loads(text) for text in texts]
