"""Asks one OPA server. Every outcome but a well-formed answer is an error."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from opa_client.opa_async import AsyncOpaClient
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from callwarden_policy.errors import Failed, Fault
from callwarden_policy.opa.answers import AccessList, Decision

log = logging.getLogger(__name__)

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


class _Transport(AsyncOpaClient):
    """The stock client speaks TCP only, and drops the body of an error, which names the failing rule."""

    def connect(self, unix_socket: str | None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(unix_socket) if unix_socket else None,
            headers=self.headers,
            timeout=aiohttp.ClientTimeout(total=self.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            json_serialize=lambda value: to_json(value).decode(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            raise_for_status=_raise_for_status,
        )


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status == 200:
        return
    try:  # Only the places: the messages quote argument values.
        errors = (await response.json())["errors"]
        places = [
            f"{error['code']} at {error['location']['file']}:{error['location']['row']}" for error in errors
        ]
    except (aiohttp.ClientError, ValueError, KeyError, TypeError):
        places = []
    raise PolicyError(f"OPA answered HTTP {response.status}. {'; '.join(places)}".strip())


class OpaClient:
    def __init__(
        self,
        url: str,
        package: str = "callwarden",
        *,
        token: str | None = None,
        unix_socket: str | None = None,
    ) -> None:
        parts = urlsplit(url)
        self.pending = 0
        self._package = package
        self._transport = _Transport(  # type: ignore[no-untyped-call]
            ssl=parts.scheme == "https", token=token, retries=0, timeout=TIMEOUT_SECONDS
        )
        self._transport.root_url = f"{url.rstrip('/')}/v1"
        self._transport.connect(unix_socket)

    async def decide(self, policy_input: Mapping[str, Any]) -> Decision:
        return await self._ask("decision", policy_input, Decision)

    async def access(self, caller: Mapping[str, Any], tools: Sequence[Mapping[str, Any]]) -> AccessList:
        answer = await self._ask("access", {"caller": caller, "tools": tools}, AccessList)
        if len(answer.tools) != len(tools):
            raise PolicyError("the rule `access` did not answer for every tool")
        return answer

    async def revision(self) -> str:
        return (await self.access(_NOBODY, [])).revision

    async def _ask[T: BaseModel](self, rule: str, policy_input: Mapping[str, Any], shape: type[T]) -> T:
        self.pending += 1
        try:
            reply = await self._transport.query_rule(policy_input, self._package, rule, _STRICT)  # type: ignore[arg-type]
        except (aiohttp.ClientConnectionError, TimeoutError) as error:
            raise PolicyError(f"OPA did not answer: {error or 'timed out'}", unavailable=True) from error
        except (aiohttp.ClientError, ValueError) as error:
            raise PolicyError("OPA's answer is not JSON") from error
        finally:
            self.pending -= 1
        if not isinstance(reply, dict) or "result" not in reply:
            raise PolicyError(f"the path {self._package}/{rule} is undefined in OPA")
        try:
            return shape.model_validate(reply["result"])
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
            raise PolicyError(f"the rule `{rule}` gave a malformed answer ({'; '.join(faults)})") from None

    async def close(self) -> None:
        await self._transport.close_connection()  # type: ignore[no-untyped-call]
