"""What policy asked for a held call, and who has approved it."""

from typing import Any, Self

from pydantic import BaseModel
from sqlalchemy import bindparam, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.identity.caller import Caller
from callwarden.store.database import Connection
from callwarden.store.sealing import Sealer
from callwarden.store.tables import approvals
from callwarden_policy.errors import Fault

_READ = select(approvals.c.state).where(approvals.c.call_id == bindparam("call_id"))
_INSERT = insert(approvals).values(call_id=bindparam("call_id"), state=bindparam("state"))
_WRITE = _INSERT.on_conflict_do_update(index_elements=["call_id"], set_={"state": _INSERT.excluded.state})


class Vote(BaseModel):
    approver: Caller
    mfa: bool


class Approval(BaseModel):
    needed: int
    needs_mfa: bool
    risk: str
    reasons: list[Fault]
    rules: list[str]
    policy_input: dict[str, Any]
    has_secrets: bool
    votes: list[Vote] = []
    rejected_by: str = ""

    @property
    def missing(self) -> int:
        return max(self.needed - len(self.votes), 0)

    @classmethod
    def find(cls, connection: Connection, sealer: Sealer, call_id: str) -> Self | None:
        row = connection.one(_READ, call_id=call_id)
        return cls.model_validate_json(sealer.unseal(row["state"], f"{call_id}/approval")) if row else None

    @classmethod
    def read(cls, connection: Connection, sealer: Sealer, call_id: str) -> Self:
        """For a call that is open, and was held."""
        approval = cls.find(connection, sealer, call_id)
        assert approval
        return approval

    def write(self, connection: Connection, sealer: Sealer, call_id: str) -> None:
        connection.execute(
            _WRITE, call_id=call_id, state=sealer.seal(self.model_dump_json().encode(), f"{call_id}/approval")
        )
