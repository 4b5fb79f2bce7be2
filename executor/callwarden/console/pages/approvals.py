"""The inbox of held calls, and the page on which one is decided."""

from typing import Any

from starlette.responses import Response

from callwarden.approvals.desk import Ballot
from callwarden.approvals.state import Approval
from callwarden.audit.query import Filters
from callwarden.audit.reader import AuditReader
from callwarden.console.pages.signing_in import issuer_link
from callwarden.console.parts import Refusal
from callwarden.console.rendering import url
from callwarden.console.timeline import steps_of
from callwarden.console.visit import Page, Visit, see_other
from callwarden.fronts.messages import check_names
from callwarden.identity.caller import Caller
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.tables import now

PAGE_SIZE = 50
MAX_COMMENT = 2000
_PAGE_BYTES = 1_000_000
_RUN_RECORDS = 200


class _HeldRunReader(AuditReader):
    """For one whom the desk has admitted to a held call. The read is recorded like any other."""

    def may_read(self, caller: Caller) -> bool:
        return True


async def _inbox(visit: Visit) -> Response:
    held: list[tuple[Row, Approval]] = []
    after, more, size = visit.query.get("after", ""), False, 0
    async for each in visit.core.desk.held(visit.caller, after, ""):
        if more := len(held) == PAGE_SIZE or size > _PAGE_BYTES:
            break
        held.append(each)
        size += len(each[0]["request"] or b"")
    return await visit.page("inbox", held=held, more=more, after=after)


async def _admitted(visit: Visit) -> tuple[Row, Approval]:
    store = visit.core.store
    row = calls.by_id(store.reading, visit.path["call_id"])
    approval = (
        row and row["tenant"] == visit.caller.tenant and Approval.find(store.reading, store.sealer, row["id"])
    )
    if not (row and approval):
        raise Refusal(404, "No call with this id is held in your tenant. It may have ended some time ago.")
    await visit.core.desk.admit(visit.caller, approval)
    return row, approval


def _standing(visit: Visit, row: Row, approval: Approval) -> dict[str, Any]:
    lapsed = row["status"] == "pending_approval" and row["expires_at"] <= now()
    status = "expired" if lapsed else row["status"]
    voted = any(
        vote.approver.subject.casefold() == visit.caller.subject.casefold() for vote in approval.votes
    )
    return {"row": row, "approval": approval, "status": status, "voted": voted}


async def _state(visit: Visit) -> Response:
    """What the call's page asks for again and again. It does not read the audit, so it leaves no record."""
    return await visit.page("held_state", **_standing(visit, *await _admitted(visit)))


async def _held(visit: Visit, status: int = 200, problem: str = "") -> Response:
    row, approval = await _admitted(visit)
    values, session = _standing(visit, row, approval), visit.session
    if row["run_id"] and values["status"] == "pending_approval":
        values |= await _run_so_far(visit, row, approval.policy_input["caller"])
    if session and session.issuer:
        here = url("approvals", row["id"])
        values["step_up"] = issuer_link(visit, session.issuer, session.client_id, here, for_mfa=True)
    tool = visit.core.pipeline.reloader.catalogue.tools.get(row["tool"])
    return await visit.page(
        "held",
        status,
        **values,
        tool=tool.listing if tool and tool.version == row["tool_version"] else None,
        problem=problem,
        comment=visit.form.get("comment", ""),
        max_comment=MAX_COMMENT,
    )


async def _run_so_far(visit: Visit, row: Row, asker: dict[str, Any]) -> dict[str, Any]:
    """Callers choose their run ids, so only this caller's part of the run is the approver's business."""
    filters = Filters(row["tenant"], asker["subject"], asker["end_user"], run_id=row["run_id"])
    page = await _HeldRunReader(visit.core.store, visit.core.committer).page(
        visit.caller, filters, _RUN_RECORDS
    )
    own = [
        each
        for each in page.records
        if each["details"].get("caller", {}).get("end_user") == asker["end_user"]
    ]
    return {"steps": steps_of(own[::-1]), "has_earlier": bool(page.next_page_token)}


async def _vote(visit: Visit) -> Response:
    call_id, form = visit.path["call_id"], visit.form
    verdict, comment, code = (form.get(name, "") for name in ("verdict", "comment", "totp"))
    check_names(call_id=call_id, totp=code)
    if verdict not in ("approve", "reject") or len(comment) > MAX_COMMENT:
        return await _held(
            visit, 400, f"Approve or reject, with a comment of at most {MAX_COMMENT} characters."
        )
    result = await visit.core.desk.review(call_id, Ballot(visit.caller, verdict == "approve", comment, code))
    if result.status == "ok":
        return see_other("approvals", call_id)
    return await _held(visit, 403 if result.status == "denied" else 409, result.faults[0].message)


PAGES = [
    Page("approvals", _inbox),
    Page("approvals/{call_id}", _held),
    Page("approvals/{call_id}", _vote, "POST"),
    Page("approvals/{call_id}/state", _state),
]
