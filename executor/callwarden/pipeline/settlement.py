"""The way out of `unknown`."""

from callwarden.audit.journal import Journal
from callwarden.pipeline.result import Result, end_stored_call
from callwarden.store import calls
from callwarden_policy.errors import Fault, SetupError

_DID_NOT_HAPPEN = Fault(
    "not_performed", "An operator found that the call had no effect. It can be made again."
)


def settle(
    journal: Journal, call_id: str, result_hours: float, *, happened: bool, note: str, by: str
) -> None:
    """An operator says what became of an unknown call. If nothing happened, a repeat will run."""
    result = (
        Result(call_id, "ok", b"null")
        if happened
        else Result(call_id).end("failed", _DID_NOT_HAPPEN, retryable=True)
    )
    with journal.transaction():
        row = calls.by_id(journal.connection, call_id)
        if row is None or row["status"] != "unknown":
            raise SetupError(
                f"{call_id!r} is not a call whose outcome is unknown. See: callwarden calls unknown"
            )
        end_stored_call(
            journal, row, result, result_hours, claim=happened, kind="settlement", note=note, operator=by
        )
