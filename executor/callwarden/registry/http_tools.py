"""The `http` part of a tool's declaration, and the grant that follows from it."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from callwarden.outside.settings import HeaderName
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.grant import READING
from callwarden_policy.egress.rules import Rule, climbs
from callwarden_policy.errors import did_you_mean, nearest
from callwarden_sandbox.http.placing import split_url
from callwarden_sandbox.http.templates import PLACEHOLDER, SEPARATORS, alone, placeholders

type _Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    BeforeValidator(lambda given: str(given).upper()),
]
type _Form = dict[str, JsonValue] | str | None

SET_BY_THE_PROXY = frozenset(
    {
        "host",
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
        "te",
        "expect",
        "accept-encoding",
    }
    | {"x-original-url", "x-rewrite-url", "x-forwarded-host", "x-forwarded-prefix", "proxy-authorization"}
)
_BODIES = {"json", "form", "multipart", "text", "base64"}
_TEMPLATES = ("url", "query", "headers", "cookies", "files", *sorted(_BODIES))
_STYLES = (*SEPARATORS, "json", "slashes", "spread", "indexed")


def _whole_values(form: _Form) -> list[tuple[str, str | None]]:
    return list(placeholders(list(filter(alone, form.values())))) if isinstance(form, dict) else []


def _lone_nulls(given: Any) -> Iterator[str]:
    """YAML reads a placeholder without quotes as {name: null}."""
    if isinstance(given, dict) and list(given.values()) == [None]:
        yield from given
    for member in given.values() if isinstance(given, dict) else given if isinstance(given, list) else ():
        yield from _lone_nulls(member)


def _unquoted(name: str) -> ValueError:
    return ValueError(f'YAML reads {{{name}}} as a map. Write "{{{name}}}", with the quotes')


class _Content(Strict):
    text: str | None = None
    base64: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _placeholders_are_quoted(cls, given: Any, info: ValidationInfo) -> Any:
        for name in () if info.field_name == "json_" else _lone_nulls(given):
            raise _unquoted(name)
        return given

    @field_validator("base64")
    @classmethod
    def _is_one_argument(cls, given: str | None) -> str | None:
        if given is not None and not alone(given):
            raise ValueError('name the parameter that holds it, as in "{content}"')
        return given


class _File(_Content):
    name: str | None = None
    type: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]+/[ -z]+$")] | None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("give a file either text or base64")
        return self


class Http(_Content):
    method: _Method = "GET"
    url: str
    private: bool = False
    query: dict[str, JsonValue] = Field(default_factory=dict)
    headers: dict[HeaderName, Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$")]] = Field(
        default_factory=dict
    )
    cookies: dict[HeaderName, Annotated[str, Field(pattern=r"^[!-:<-~]*$")]] = Field(default_factory=dict)
    json_: JsonValue = Field(None, alias="json")
    form: _Form = None
    multipart: _Form = None
    files: dict[str, _File] = Field(default_factory=dict)
    select: str | None = None
    keep_headers: tuple[HeaderName, ...] = ()
    idempotency_header: HeaderName | None = "Idempotency-Key"

    @field_validator("url")
    @classmethod
    def _has_a_fixed_host(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^/?#]+([/?][^#]*)?", url):
            raise ValueError("begin with https:// or http:// and a host, and leave out any #fragment")
        origin, path, _ = split_url(url)
        if "{" in origin or "*" in origin:
            raise ValueError("the host cannot come from an argument. Write one tool for each host")
        if "@" in origin:
            raise ValueError("put the user name and password under secrets in callwarden.yaml")
        if climbs(path):
            raise ValueError("write the path without . or .. as a step")
        return url

    @field_validator("headers")
    @classmethod
    def _are_the_authors_to_set(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if name.lower().replace("_", "-") in SET_BY_THE_PROXY:
                raise ValueError(f"a tool cannot set {name}, so leave it out")
            if name.lower() == "cookie" and any(placeholders(headers[name])):
                raise ValueError("an argument here could add cookies, so put it under cookies")
        return headers

    @field_validator("select")
    @classmethod
    def _is_jmespath(cls, select: str | None) -> str | None:
        if select is not None:
            import jmespath

            try:
                jmespath.compile(select)
            except ValueError as error:
                raise ValueError(f"this is not JMESPath: {str(error).splitlines()[0]}") from None
        return select

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        bodies = self.spec.keys() & _BODIES | ({"multipart"} if self.files else set())
        if len(bodies) > 1:
            raise ValueError(f"a request has one body, so give only one of {' and '.join(sorted(bodies))}")
        if bodies and self.method in READING:
            raise ValueError(f"a {self.method} has no body. Set method: POST, or put the values under query")
        if any(isinstance(form, str) and not alone(form) for form in (self.form, self.multipart)):
            raise ValueError('write the form as a map, or as one parameter that holds an object: "{fields}"')
        stated = {name.lower(): value.lower() for name, value in self.headers.items()}.get("content-type", "")
        if stated and "multipart" in bodies:
            raise ValueError("a multipart body sets its own Content-Type, so leave that out")
        has_structure = re.search("json|urlencoded|multipart", stated)
        if has_structure and any(placeholders(self.text)) and not alone(self.text):
            raise ValueError(
                "an argument could break out of its place in this text. Use json, form or multipart"
            )
        self._check_styles()
        try:
            _ = self.grants
        except ValidationError as error:
            raise ValueError(f"url: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return self

    def _check_styles(self) -> None:
        used = self._placeholders
        pairs = _whole_values(self.query) + _whole_values(self.form)
        places = {
            "slashes": ("in the url's path", list(placeholders(split_url(self.url)[1]))),
            "spread": ("for a whole value under query or form", pairs),
            "indexed": (
                "for a whole value under query, form or multipart",
                pairs + _whole_values(self.multipart),
            ),
        }
        for name, style in used:
            if style and style not in _STYLES:
                raise ValueError(f"{{{name}|{style}}}: the styles are {', '.join(_STYLES)}")
            if style in places and places[style][1].count((name, style)) < used.count((name, style)):
                raise ValueError(f"{{{name}|{style}}}: this style is only {places[style][0]}")

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What a worker is sent with each call."""
        stated = self.model_dump(by_alias=True, exclude_defaults=True)
        return stated | {"idempotency_header": self.idempotency_header}

    @cached_property
    def grants(self) -> tuple[Rule, ...]:
        """The request itself, and any GET that the same server redirects it to."""
        origin, path, _ = split_url(self.url)
        common = {"host": origin, **({"private": True} if self.private else {})}
        redirected = Rule.model_validate(common | {"methods": READING})
        if self.method in READING:
            return (redirected,)
        pattern = PLACEHOLDER.sub("*", path)
        paths = [pattern, pattern.removesuffix("/") or "/" if pattern.endswith("/") else f"{pattern}/"]
        return Rule.model_validate(common | {"methods": [self.method], "paths": paths}), redirected

    @property
    def _placeholders(self) -> list[tuple[str, str | None]]:
        return list(placeholders([self.spec.get(key) for key in _TEMPLATES]))

    def check_against(self, parameters: dict[str, Any], bound: Collection[str]) -> None:
        known = parameters.get("properties", {})
        for name in _lone_nulls(self.json_):
            if nearest(name, known, cutoff=0.8):  # Otherwise it is a null that is meant.
                raise _unquoted(name)
        for name, _ in self._placeholders:
            if name not in known:
                hint = (
                    did_you_mean(nearest(name, known)) or f" For those very characters, write {{{{{name}}}}}."
                )
                raise ValueError(f"http uses {{{name}}}, which is not a parameter.{hint}")
        for name, _ in placeholders(self.url):
            if name not in (*parameters.get("required", ()), *bound) and not (
                isinstance(known[name], dict) and known[name].get("default") is not None
            ):
                raise ValueError(
                    f"the url needs {name}, so make it required. An optional one goes under query."
                )
