"""The clients' methods for plans. A plan is a call of `run_plan`, so `wait` and the methods for tasks apply."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack, cast

from callwarden.client.connection import Connection
from callwarden.client.exchanges import Arguments, CallOptions, Exchange
from callwarden.client.results import Result

RUN_PLAN = "run_plan"

type Plan = Mapping[str, Any] | str
"""A mapping, or its text in JSON or YAML."""


def arguments_of(plan: Plan, name: str = "plan") -> Arguments:
    """JSON goes as it was written. Raises ValueError for other text that is not a YAML mapping."""
    if not isinstance(plan, str) or plan.lstrip("\ufeff \t\r\n").startswith("{"):
        return plan
    from pydantic import JsonValue, RootModel

    from callwarden.workspace.yaml_file import YamlFile
    from callwarden_policy.errors import SetupError

    try:
        return YamlFile(name, plan.encode()).parse(RootModel[dict[str, JsonValue]]).root
    except SetupError as error:
        advice = (
            "\nQuote an expression that holds a colon, or that stands inside {} or []."
            if "${" in plan
            else ""
        )
        raise ValueError(f"{error}{advice}") from None


class _PlanExchanges(Connection):
    _do: Callable[..., Any]

    def _run_plan(self, plan: Plan, timeout: float | None, options: CallOptions) -> Exchange[Result]:
        return self._exchanges.call(RUN_PLAN, arguments_of(plan), timeout, options)

    def _check_plan(self, plan: Plan, run_id: str, timeout: float | None) -> Exchange[Result]:
        return self._exchanges.check(RUN_PLAN, arguments_of(plan), run_id, timeout)


class PlanMethods(_PlanExchanges):
    def run_plan(self, plan: Plan, *, timeout: float | None = None, **options: Unpack[CallOptions]) -> Result:
        """The status is `running` if a step waits for approval or the plan takes long. Then use `wait`."""
        return cast("Result", self._do(self._run_plan(plan, timeout, options)))

    def check_plan(self, plan: Plan, *, run_id: str = "", timeout: float | None = None) -> Result:
        """Whether the plan would start. No step runs."""
        return cast("Result", self._do(self._check_plan(plan, run_id, timeout)))


class AsyncPlanMethods(_PlanExchanges):
    async def run_plan(
        self, plan: Plan, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> Result:
        return cast("Result", await self._do(self._run_plan(plan, timeout, options)))

    async def check_plan(self, plan: Plan, *, run_id: str = "", timeout: float | None = None) -> Result:
        return cast("Result", await self._do(self._check_plan(plan, run_id, timeout)))
