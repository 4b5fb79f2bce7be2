"""Audit search and export, one call's story, and a run's timeline."""

import itertools
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.responses import Response, StreamingResponse

from callwarden.audit.query import FILTER_NAMES, BadQuery, Filters
from callwarden.console.parts import Refusal
from callwarden.console.timeline import steps_of
from callwarden.console.visit import Page, Visit

_ENDINGS = {"jsonl": "jsonl", "csv": "csv", "ocsf": "ocsf.jsonl"}


def _filters(given: Mapping[str, str]) -> Filters:
    return Filters(**{name: given.get(name, "").strip() or None for name in FILTER_NAMES})


async def _search(visit: Visit) -> Response:
    filters, token = _filters(visit.query), visit.query.get("page", "")
    try:
        page = await visit.parts.reader.page(visit.caller, filters, token=token)
    except BadQuery as error:
        if not visit.oversees:
            raise
        return await visit.page("audit", 400, filters=filters.given, problem=str(error))
    rows = [list(group) for _, group in itertools.groupby(page.records, _row_of)]
    return await visit.page("audit", filters=filters.given, page=page, rows=rows, is_later_page=bool(token))


def _row_of(record: dict[str, Any]) -> object:
    """Every page that one opens here leaves a record, so a person's reads in a row are folded into one."""
    is_read = (record["kind"], record.get("status"), record.get("call_id")) == ("audit_read", "ok", None)
    return (record["tenant"], record["details"].get("caller")) if is_read else id(record)


async def _export(visit: Visit) -> Response:
    form = visit.form.get("format", "")
    chunks = visit.parts.reader.export(visit.caller, _filters(visit.form), form)
    first = await anext(chunks, b"")  # A refusal comes with it, while a page can still say so.

    async def content() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    disposition = {"content-disposition": f'attachment; filename="audit.{_ENDINGS[form]}"'}
    return StreamingResponse(content(), headers=disposition, media_type="application/octet-stream")


async def _story(visit: Visit) -> Response:
    story = await visit.parts.reader.story(visit.caller, visit.path["call_id"])
    if story is None:
        raise Refusal(404, "The audit that you may read has no call with this id.")
    return await visit.page("story", story=story)


async def _run(visit: Visit) -> Response:
    run_id, tenant = visit.query.get("id", ""), visit.query.get("tenant") or visit.caller.tenant
    page = await visit.parts.reader.run(visit.caller, run_id, visit.query.get("page", ""), tenant)
    if not (steps := steps_of(page.records)):
        raise Refusal(404, "The audit that you may read has no run with this id.")
    return await visit.page("run", run_id=run_id, tenant=tenant, steps=steps, page=page)


PAGES = [
    Page("audit", _search),
    Page("audit/export", _export, "POST"),
    Page("audit/calls/{call_id}", _story),
    Page("audit/run", _run),
]
