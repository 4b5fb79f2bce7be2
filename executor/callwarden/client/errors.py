"""What the client raises. A refusal or a tool's failure is not here: it is a Result."""

import contextlib
from collections.abc import Iterator

import grpc


class CallwardenError(Exception):
    def __init__(self, message: str, status: grpc.StatusCode | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unauthenticated(CallwardenError):
    """The credential is missing, wrong, expired or revoked, or may not name an end user."""


class Overloaded(CallwardenError):
    """Nothing ran. Try again after a pause."""


class Unavailable(CallwardenError):
    """The service cannot be reached or is not ready, even after retries. A side effect may have happened."""


class DeadlineExceeded(CallwardenError):
    """The tool was stopped. A side effect may have happened; the same call again tells."""


class NotFound(CallwardenError):
    pass


_KINDS = {
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED: Unauthenticated,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Overloaded,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
    grpc.StatusCode.NOT_FOUND: NotFound,
}


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        status = error.code()
        raise _KINDS.get(status, CallwardenError)(f"{status.name}: {error.details()}", status) from None
