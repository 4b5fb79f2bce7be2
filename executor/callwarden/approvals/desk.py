"""Where approvers see held calls and vote on them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from callwarden.approvals.state import Approval, Vote
from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.budgets.switches import disabled_tools
from callwarden.identity import totp
from callwarden.identity.caller import Caller
from callwarden.metrics import Metrics
from callwarden.pipeline.result import Result, about, end_stored_call
from callwarden.registry.reloader import Reloader
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden_policy.errors import CallError, Denied, Fault, Invalid
from callwarden_policy.opa.engine import Policy

EXPIRED = Fault(
    "approval_expired",
    "Nobody approved the call in time, so it did not run. Tell the user, or ask again with a new key.",
)
_NO_SUCH_CALL = Fault("unknown_call", "No call with this id was held for approval in your tenant.")
_NEEDS_MFA = "Approving this call needs MFA: a key's TOTP code, or a token from a recent login with MFA."


class Ballot(NamedTuple):
    approver: Caller
    approves: bool
    comment: str = ""
    totp: str = ""


@dataclass
class Desk:
    store: Store
    committer: Committer
    policy: Policy
    reloader: Reloader
    metrics: Metrics
    on_approved: Callable[[], None] = lambda: None

    async def held(self, approver: Caller, after: str, only: str) -> AsyncIterator[tuple[Row, Approval]]:
        """The calls that this person may approve, oldest first."""
        while row := calls.next_held(self.store.reading, approver.tenant, after, only or None):
            after, approval = row["id"], Approval.read(self.store.reading, self.store.sealer, row["id"])
            with contextlib.suppress(Denied):
                await self.admit(approver, approval)
                yield row, approval

    async def admit(self, approver: Caller, approval: Approval) -> None:
        """Raises Denied unless this person may vote. The first checks hold whatever an outside policy says."""
        disabled_tools(self.store.reading, approver)
        caller = approval.policy_input["caller"]
        if approver.end_user is not None:
            raise Denied(
                Fault("not_an_approver", "Approve with your own credential, not one that acts for somebody.")
            )
        if approver.subject.casefold() in (
            caller["subject"].casefold(),
            (caller["end_user"] or "").casefold(),
        ):
            raise Denied(Fault("own_call", "Nobody approves a call made by or for them."))
        review = await self.policy.review(approval.policy_input | {"approver": approver.facts, "time": now()})
        if review.refusals:
            raise Denied(*(reason.fault() for reason in review.refusals))

    async def review(self, call_id: str, ballot: Ballot) -> Result:
        approver, row = ballot.approver, calls.by_id(self.store.reading, call_id)
        approval = (
            row
            and row["tenant"] == approver.tenant
            and Approval.find(self.store.reading, self.store.sealer, call_id)
        )
        try:
            if not approval:
                raise Invalid(_NO_SUCH_CALL)
            await self.admit(approver, approval)
            result = await self.committer.commit(lambda journal: self._count(journal, call_id, ballot))
        except CallError as error:
            result = Result(call_id).end_with(error)
        if row and result.status == "ok":
            if (state := from_json(result.output)["state"]) != "pending":
                self.metrics.count_verdict(state, row["created_at"])
            self.on_approved()
            return result
        facts = {
            "call_id": call_id if approval else None,
            "status": result.status,
            "code": result.faults[0].code,
        }
        with contextlib.suppress(NotRecorded):
            await self.committer.record(
                Record(approver.tenant, "review_refused", facts, {"caller": approver.facts})
            )
        return result

    def _count(self, journal: Journal, call_id: str, ballot: Ballot) -> Result:
        """Runs in one transaction, so of two reviews that race, the second sees what the first decided."""
        approver, result, hours = (
            ballot.approver,
            Result(call_id, "ok"),
            self.reloader.catalogue.settings.result_hours,
        )
        row, approval = (
            calls.by_id(journal.connection, call_id),
            Approval.read(journal.connection, journal.sealer, call_id),
        )
        assert row
        if row["status"] == "expired" or (row["status"] == "pending_approval" and row["expires_at"] <= now()):
            return result.end(
                "expired", Fault(EXPIRED.code, "The call's time for approval is over, and it did not run.")
            )
        if row["status"] != "pending_approval":
            by = ", ".join(vote.approver.subject for vote in approval.votes)
            decided = f"rejected by {approval.rejected_by}" if approval.rejected_by else f"approved by {by}"
            return result.end("invalid", Fault("already_decided", f"The call was already {decided}."))

        mfa = approver.has_mfa
        if ballot.approves:
            if any(
                vote.approver.subject.casefold() == approver.subject.casefold() for vote in approval.votes
            ):
                return result.end(
                    "invalid", Fault("already_approved", "You have approved it; it waits for somebody else.")
                )
            if approval.needs_mfa and not mfa:
                fault = (
                    totp.spend(journal, approver.key_id, ballot.totp)
                    if approver.key_id and ballot.totp
                    else _NEEDS_MFA
                )
                if fault:
                    return result.end("denied", Fault("mfa_required", fault, "totp"))
                mfa = True
            approval.votes.append(Vote(approver=approver, mfa=mfa))
        else:
            approval.rejected_by = approver.subject
        approval.write(journal.connection, journal.sealer, call_id)

        comment = ballot.comment or None
        if comment and approval.has_secrets:  # The approver saw the sensitive arguments, and may quote them.
            comment = journal.sealer.digest("argument", row["tenant"], comment.encode())
        who: dict[str, Any] = {
            "caller": approver.facts,
            "credential": approver.reference,
            "mfa": mfa,
            "comment": comment,
        }
        journal.append(about(row, "review", "approved" if ballot.approves else "rejected", **who))
        if not ballot.approves:
            said = f" They said: {ballot.comment}" if ballot.comment else ""
            rejected = Fault(
                "approval_rejected", f"An approver rejected the call. Do not repeat it as it is.{said}"
            )
            end_stored_call(journal, row, Result(call_id).end("denied", rejected), hours, claim=True)
        elif not approval.missing:
            calls.change(journal.connection, row, status="approved", updated_at=now())
        state = "rejected" if not ballot.approves else "pending" if approval.missing else "approved"
        result.output = to_json(
            {"state": state, "approvals_missing": approval.missing if ballot.approves else 0}
        )
        return result
