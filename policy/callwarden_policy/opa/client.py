"""Asks one OPA server. Every outcome but a well-formed answer is an error."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import aiohttp
from opa_client.opa_async import AsyncOpaClient
from pydantic import BaseModel, ValidationError

from callwarden_policy.errors import Failed, Fault
from callwarden_policy.opa.answers import AccessList, Decision, Review
from callwarden_policy.opa.bundle import shown_path
from callwarden_policy.opa.local_transport import LocalTransport, OpaRefused

TIMEOUT_SECONDS = 5
_STRICT = {"strict-builtin-errors": "true"}  # Otherwise a failing built-in is undefined, which drops a deny.
_NOBODY: dict[str, Any] = {"tenant": "", "subject": "", "end_user": None, "roles": [], "attributes": {}}


class PolicyError(Failed):
    """OPA gave no usable answer. `detail` is for the operator: it can quote arguments and rules."""

    def __init__(self, detail: str, *, unavailable: bool = False) -> None:
        fault = (
            Fault(
                "policy_unavailable", "The policy engine did not answer, so nothing ran. Try again shortly."
            )
            if unavailable
            else Fault(
                "policy_error", "The policy could not judge this call, so nothing ran. Tell the operator."
            )
        )
        super().__init__(fault, retryable=unavailable)
        self.detail = detail


class OpaClient:
    def __init__(self, transport: AsyncOpaClient, package: str = "callwarden") -> None:
        self.pending = 0
        self._transport, self._package = transport, package

    @classmethod
    def local(cls, unix_socket: str, seconds: float = TIMEOUT_SECONDS) -> Self:
        return cls(LocalTransport(unix_socket, seconds))

    @classmethod
    async def remote(cls, url: str, package: str, token: str | None) -> Self:
        options = {"ssl": url.startswith("https:"), "token": token, "retries": 0, "timeout": TIMEOUT_SECONDS}
        transport = AsyncOpaClient(**options)  # type: ignore[no-untyped-call]
        transport.root_url = f"{url.rstrip('/')}/v1"
        return cls(await transport.__aenter__(), package)  # type: ignore[no-untyped-call]

    async def decide(self, policy_input: Mapping[str, Any]) -> Decision:
        return await self._ask("decision", policy_input, Decision)

    async def access(self, caller: Mapping[str, Any], tools: Sequence[Mapping[str, Any]]) -> AccessList:
        answer = await self._ask("access", {"caller": caller, "tools": tools}, AccessList)
        if len(answer.tools) != len(tools):
            raise PolicyError("the rule `access` did not answer for every tool")
        return answer

    async def review(self, policy_input: Mapping[str, Any]) -> Review:
        return await self._ask("review", policy_input, Review)

    async def places(self, rule: str, policy_input: Mapping[str, Any]) -> list[str]:
        """The file and line of each definition of one of the rules that holds for this input."""
        trace = await self._query(
            f"rules/{rule}", policy_input, _STRICT | {"explain": "full", "pretty": "true"}
        )
        exit_line = re.compile(rf"(.+?):(\d+) +(?:\| )+Exit data\.\S+\.{rule}$")
        matches = filter(None, map(exit_line.match, trace.get("explanation", ())))
        return sorted({f"{shown_path(match[1])}:{match[2]}" for match in matches})

    async def value(self, rule: str, policy_input: Mapping[str, Any]) -> Any:
        return (await self._query(rule, policy_input, _STRICT))["result"]

    async def revision(self) -> str:
        return (await self.access(_NOBODY, [])).revision

    async def _query(self, rule: str, policy_input: Any, options: Any) -> dict[str, Any]:
        self.pending += 1
        try:
            reply = await self._transport.query_rule(policy_input, self._package, rule, options)
        except (aiohttp.ClientConnectionError, OSError) as error:
            raise PolicyError(f"OPA did not answer: {str(error) or 'timed out'}", unavailable=True) from error
        except (OpaRefused, aiohttp.ClientError, ValueError) as error:
            raise PolicyError(f"OPA gave no decision: {error}") from error
        finally:
            self.pending -= 1
        if not isinstance(reply, dict) or "result" not in reply:
            raise PolicyError(f"the path {self._package}/{rule} is undefined in OPA")
        return reply

    async def _ask[T: BaseModel](self, rule: str, policy_input: Mapping[str, Any], shape: type[T]) -> T:
        return well_formed(rule, (await self._query(rule, policy_input, _STRICT))["result"], shape)

    async def close(self) -> None:
        await self._transport.close_connection()  # type: ignore[no-untyped-call]


def well_formed[T: BaseModel](rule: str, answer: Any, shape: type[T]) -> T:
    try:
        return shape.model_validate(answer)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        raise PolicyError(f"the rule `{rule}` gave a malformed answer ({'; '.join(faults)})") from None
