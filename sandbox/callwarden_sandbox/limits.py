"""What one call may use, and the error for each limit."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from callwarden_policy.errors import Failed, Fault

MB = 1 << 20
type _Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
type _Count = Annotated[int, Field(gt=0, strict=True)]


class Limits(BaseModel):
    """A limit that is not given has its default; `stated` tells the two apart."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cpu_seconds: _Seconds = 30
    wall_seconds: _Seconds = 120
    memory_mb: _Count = 512
    rows: _Count = 10_000
    processes: _Count = 64
    scratch_mb: _Count = 128
    spill_mb: _Count = 4096
    output_mb: _Count = 16
    # A tool's version is a digest of its declaration, which these must not change until they are used.
    requests: _Count = Field(200, exclude_if=lambda count: count == 200)
    egress_mb: _Count = Field(64, exclude_if=lambda count: count == 64)

    def stated(self) -> dict[str, float]:
        return {name: value for name, value in self if name in self.model_fields_set}


def lowest(stated: Sequence[Limits], ceiling: Limits) -> Limits:
    """For each limit, the lowest that is stated, or else the default; never above the ceiling."""
    given = [each.stated() for each in stated]
    return Limits.model_validate(
        {
            name: min(
                min((each[name] for each in given if name in each), default=default), getattr(ceiling, name)
            )
            for name, default in DEFAULT_LIMITS
        }
    )


DEFAULT_LIMITS = Limits()
IMPORT_LIMITS = Limits(wall_seconds=30, cpu_seconds=20, memory_mb=1024)
"""For importing a tool file, when it is loaded."""
_ADVICE = {
    "cpu_limit": "The call used more than its {cpu_seconds:g} s of CPU. Ask for less work in one call.",
    "time_limit": "The call ran longer than its {wall_seconds:g} s. Ask for less work in one call.",
    "memory_limit": (
        "The call needed more than its {memory_mb} MB of memory, or asked for shared memory other than "
        "a file in /dev/shm. Ask for less data in one call."
    ),
    "row_limit": "The call passed its {rows} rows. Filter or aggregate, so that fewer rows are needed.",
    "process_limit": "The call started more than its {processes} processes and threads. Ask for less at once.",
    "scratch_limit": "The call filled its {scratch_mb} MB of scratch space. Ask for less data in one call.",
    "spill_limit": "The query filled its {spill_mb} MB of disk. Filter before joining or sorting.",
    "egress_limit": "The call passed its {requests} outside requests or their {egress_mb} MB. Ask for less.",
    "output_limit": "The call wrote more than its {output_mb} MB of output. Ask for a smaller result.",
}
LIMIT_CODES = frozenset(_ADVICE)


class Stopped(Failed):
    """The tool did not end by itself, so nobody knows how much of its work was done."""


def exceeded(code: str, limits: Limits) -> Stopped:
    return Stopped(Fault(code, _ADVICE[code].format_map(dict(limits))))
