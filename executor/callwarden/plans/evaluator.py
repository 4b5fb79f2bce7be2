"""Takes expressions into a jail, since the library bounds neither their time nor their memory."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json

from callwarden.pipeline.admission import Admission
from callwarden.workspace.settings import Concurrency
from callwarden_policy.errors import Failed, Fault, Invalid
from callwarden_sandbox.jail.image import Image, Interpreter
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import LIMIT_CODES, MB, Limits

LIMITS = Limits(cpu_seconds=5, wall_seconds=60, memory_mb=512, output_mb=16)
MAX_VALUE_BYTES = LIMITS.output_mb * MB
MAX_USED_BYTES = 2 * MAX_VALUE_BYTES
MAX_CPU_SECONDS, MAX_KEPT_BYTES = 60, 4 * MAX_VALUE_BYTES
"""For all the expressions of a plan."""

type Values = Callable[[], Awaitable[dict[str, bytes]]]

_UNBOUNDED = 1 << 30
_SPENT = f"The plan's expressions have used their {MAX_CPU_SECONDS} s of CPU. Let a tool do the heavy work."
_TOO_COSTLY = (
    f"The expressions needed more than {LIMITS.cpu_seconds:g} s of CPU or {LIMITS.memory_mb} MB of memory, "
    f"or gave more than {LIMITS.output_mb} MB. Let a tool do the heavy work."
)


def as_object(members: dict[str, bytes]) -> bytes:
    """Outputs pass through the service as JSON text, and are never parsed here."""
    return b"{%s}" % b",".join(to_json(name) + b":" + value for name, value in members.items())


def as_list(items: list[bytes]) -> bytes:
    return b"[%s]" % b",".join(items)


class Evaluator:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._image = Image("callwarden_sandbox.runners.expressions", Interpreter.own())
        self._places = Admission(
            Concurrency(running=4, running_per_tenant=2, queued=_UNBOUNDED, queued_per_tenant=_UNBOUNDED)
        )

    async def run(
        self,
        tenant: str,
        scope: str,
        do: str,
        given: dict[str, Any],
        values: Values | None = None,
        spent: Usage | None = None,
    ) -> bytes:
        """A worker serves one scope. Values are loaded once it is their turn, so few are in memory at once."""
        await self._places.enter(tenant)
        usage, spent = Usage(), spent or Usage()
        try:
            if spent.cpu_seconds > MAX_CPU_SECONDS:
                raise Invalid(Fault("expression_limit", _SPENT, given["field"]))
            members = {name: to_json(each) for name, each in given.items()}
            body = as_object(members | {"values": as_object(await values() if values else {})})
            return await self._sandbox.run(
                self._image, Job({"do": do}, body, LIMITS, usage=usage), ("plan", scope)
            )
        except Failed as error:
            if error.code in (*LIMIT_CODES, "tool_died"):
                raise Invalid(Fault("expression_limit", _TOO_COSTLY, given.get("field", ""))) from None
            raise
        finally:
            spent.cpu_seconds += usage.cpu_seconds
            self._places.leave(tenant)
