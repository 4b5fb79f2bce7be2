"""A model behind an OpenAI-compatible Chat Completions endpoint."""

import json
import secrets
import time
from collections.abc import Mapping
from typing import Any, Self

import httpx2
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from callwarden.addresses import is_loopback
from callwarden.validation.spelling import read_arguments
from callwarden_policy.errors import Invalid

type Message = dict[str, Any]

_RETRIES = 2
_RETRIED = (408, 429, 500, 502, 503, 504, 529)
_MAX_PAUSE = 30
_MAX_REPLY_BYTES = 3 << 20
_BYTES_PER_TOKEN = 4
_CUT_OFF_BY = {"length": "the model's limit on tokens", "content_filter": "the provider's content filter"}


class ModelError(Exception):
    """The endpoint gave no usable reply."""


class _Part(BaseModel):
    """Unknown members are kept: some models must be sent their own reasoning or signatures again."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class Function(_Part):
    name: str | None = None
    arguments: Any = None

    @property
    def text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


class ToolCall(_Part):
    id: str | None = None
    type: str = "function"
    function: Function


class _Said(_Part):
    role: str = "assistant"
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None


class _Choice(_Part):
    message: _Said
    finish_reason: str | None = None


class Usage(_Part):
    prompt_tokens: NonNegativeInt | None = Field(None, lt=10**9)
    completion_tokens: NonNegativeInt | None = Field(None, lt=10**9)


class Reply(_Part):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: Usage | None = None

    @classmethod
    def of(cls, call: ToolCall, cut_off: bool) -> Self:
        said = _Said(tool_calls=[call])
        return cls(choices=[_Choice(message=said, finish_reason="length" if cut_off else None)])

    @property
    def cut_off_by(self) -> str:
        return _CUT_OFF_BY.get(self.choices[0].finish_reason or "", "")

    @property
    def calls(self) -> list[ToolCall]:
        return self.choices[0].message.tool_calls or []

    @property
    def text(self) -> str:
        said = self.choices[0].message
        if isinstance(said.content, list):
            return "".join(str(part.get("text", "")) for part in said.content if part.get("type") == "text")
        return said.content or said.refusal or ""

    def as_history(self) -> Message:
        """Servers refuse a conversation in which earlier arguments are not JSON."""
        message = self.choices[0].message.model_dump(exclude_none=True, exclude={"tool_calls"})
        calls = [call.model_dump(exclude_none=True) for call in self.calls]
        for written, call in zip(calls, self.calls, strict=True):
            try:
                arguments = read_arguments(call.function.text)[0]
            except Invalid:
                arguments = {}
            written["function"] |= {"arguments": json.dumps(arguments, ensure_ascii=False)}
        return message | ({"tool_calls": calls} if calls else {"content": self.text})


class Model:
    def __init__(self, url: str, name: str, key: str, timeout: float, fields: Mapping[str, Any]) -> None:
        """`fields` are added to every request."""
        try:
            base = httpx2.URL(url)
        except httpx2.InvalidURL:
            base = httpx2.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise ValueError("The model's URL must be like http://127.0.0.1:11434/v1.")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("The model's key has a character that cannot be sent.")
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        self.name, self._key, self._fields = name, key, fields
        self._url = base.copy_with(path=f"{path}/chat/completions")
        self._http = httpx2.Client(
            headers={"content-type": "application/json"}
            | ({"authorization": f"Bearer {key}"} if key else {}),
            timeout=timeout,
            trust_env=not is_loopback(base.host),
        )

    def complete(self, messages: list[Message], tools: list[Any]) -> tuple[Reply, int, int, bool]:
        """The reply, its input and output tokens, and whether they are estimates."""
        request = {**self._fields, "model": self.name, "messages": messages}
        sent = json.dumps(request | ({"tools": tools} if tools else {})).encode()
        body = self._post(sent)
        try:
            reply = Reply.model_validate(json.loads(body))
        except (ValueError, RecursionError):
            raise self._error("did not send one chat completion", body) from None
        seen: set[str | None] = {None, ""}
        for call in reply.calls:  # A result is matched to its call by id, which some servers leave out.
            call.id = secrets.token_hex(5)[:9] if call.id in seen else call.id
            seen.add(call.id)
        if reply.usage and reply.usage.prompt_tokens:
            return reply, reply.usage.prompt_tokens, reply.usage.completion_tokens or 0, False
        return reply, len(sent) // _BYTES_PER_TOKEN, len(body) // _BYTES_PER_TOKEN, True

    def close(self) -> None:
        self._http.close()

    def _post(self, sent: bytes, attempt: int = 0) -> bytes:
        body = bytearray()
        try:
            with self._http.stream("POST", self._url, content=sent) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > _MAX_REPLY_BYTES:
                        raise self._error(f"sent more than {_MAX_REPLY_BYTES} bytes")
        except httpx2.TimeoutException:
            raise self._error("did not answer in time") from None
        except httpx2.HTTPError as error:
            raise self._error("could not be reached", str(error).encode()) from None
        if response.is_success:
            return bytes(body)
        if response.status_code not in _RETRIED or attempt == _RETRIES:
            raise self._error(f"answered {response.status_code}", bytes(body))
        asked = response.headers.get("retry-after", "")
        time.sleep(min(float(asked) if asked.isdecimal() else 2**attempt, _MAX_PAUSE))
        return self._post(sent, attempt + 1)

    def _error(self, what: str, body: bytes = b"") -> ModelError:
        detail = body.decode(errors="replace").strip()
        detail = (detail.replace(self._key, "[key]") if self._key else detail)[:500]
        return ModelError(
            f"The model at {self._url.netloc.decode()} {what}{f': {detail}' if detail else '.'}"
        )
