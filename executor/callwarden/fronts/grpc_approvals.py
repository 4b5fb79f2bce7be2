"""ApprovalService."""

from pydantic_core import to_json

from callwarden.approvals.desk import Ballot, Desk
from callwarden.approvals.state import Approval
from callwarden.fronts import messages
from callwarden.fronts.grpc_door import Context, Door
from callwarden.store.database import Row
from callwarden.v1 import approvals_pb2 as pb
from callwarden.v1.approvals_pb2_grpc import ApprovalServiceServicer

_MAX_COMMENT = 2000
_PAGE_SIZE = 200
_PAGE_BYTES = 1_000_000


class Approvals(ApprovalServiceServicer):
    def __init__(self, door: Door, desk: Desk) -> None:
        self._door, self._desk = door, desk

    async def ListApprovals(
        self, request: pb.ListApprovalsRequest, context: Context
    ) -> pb.ListApprovalsResponse:
        async with self._door.enter(context) as approver:
            page, size = pb.ListApprovalsResponse(), 0
            async for row, approval in self._desk.held(approver, request.page_token, request.call_id):
                if size > _PAGE_BYTES or len(page.approvals) == _PAGE_SIZE:
                    page.next_page_token = page.approvals[-1].call_id
                    break
                page.approvals.append(_message(row, approval))
                size += page.approvals[-1].ByteSize()
            return page

    async def Review(self, request: pb.ReviewRequest, context: Context) -> pb.ReviewResponse:
        async with self._door.enter(context) as approver:
            messages.check_names(call_id=request.call_id, totp=request.totp)
            if (
                request.verdict not in (pb.VERDICT_APPROVE, pb.VERDICT_REJECT)
                or len(request.comment) > _MAX_COMMENT
            ):
                raise messages.Malformed(
                    f"Give a verdict, and a comment of at most {_MAX_COMMENT} characters."
                )
            ballot = Ballot(approver, request.verdict == pb.VERDICT_APPROVE, request.comment, request.totp)
            return pb.ReviewResponse(result=messages.result(await self._desk.review(request.call_id, ballot)))


def _message(row: Row, approval: Approval) -> pb.Approval:
    caller = approval.policy_input["caller"]
    return pb.Approval(
        call_id=row["id"],
        **{name: row[name] for name in ("tool", "tool_version", "run_id", "created_at", "expires_at")},
        risk=approval.risk,
        subject=caller["subject"],
        end_user=caller["end_user"],
        arguments_json=to_json(approval.policy_input["arguments"]).decode(),
        reasons=map(messages.fault, approval.reasons),
        rules=approval.rules,
        approvers_needed=approval.needed,
        needs_mfa=approval.needs_mfa,
        approved_by=[vote.approver.subject for vote in approval.votes],
    )
