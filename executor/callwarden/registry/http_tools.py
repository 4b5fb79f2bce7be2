"""The `http` part of a tool's declaration, and the grant that follows from it."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from callwarden.outside.settings import HeaderName
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.grant import READING
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import did_you_mean, nearest
from callwarden_sandbox.http.placing import PLACEHOLDER, names_in, split_url

type _Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    BeforeValidator(lambda given: str(given).upper()),
]
_BODIES = ("json", "form", "text")


class Http(Strict):
    method: _Method = "GET"
    url: Annotated[str, Field(pattern=r"^https?://[^/?#]+([/?][^#]*)?$")]
    private: bool = False
    query: dict[str, JsonValue] = Field(default_factory=dict)
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    json_: JsonValue = Field(None, alias="json")
    form: dict[str, JsonValue] | str | None = None
    text: str | None = None
    separators: dict[str, str] = Field(default_factory=dict)
    """For lists in the query or form that are joined rather than repeated."""
    select: str | None = None
    keep_headers: tuple[HeaderName, ...] = ()
    idempotency_header: HeaderName | None = "Idempotency-Key"

    @field_validator("query", "headers", "json_", "form", "text", mode="before")
    @classmethod
    def _placeholders_are_quoted(cls, given: Any) -> Any:
        for member in given.values() if isinstance(given, dict) else given if isinstance(given, list) else ():
            if isinstance(member, dict) and list(member.values()) == [None]:
                [name] = member
                raise ValueError(
                    f'YAML reads {{{name}}} as a map. Write "{{{name}}}", or give {{{name}: null}} a sibling'
                )
            cls._placeholders_are_quoted(member)
        return given

    @field_validator("select")
    @classmethod
    def _is_jmespath(cls, select: str | None) -> str | None:
        import jmespath

        if select is not None:
            try:
                jmespath.compile(select)
            except ValueError as error:
                raise ValueError(f"this is not JMESPath: {str(error).splitlines()[0]}") from None
        return select

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        origin = split_url(self.url)[0]
        if "{" in origin or "*" in origin:
            raise ValueError("the host cannot come from an argument")
        bodies = [name for name in _BODIES if self.spec[name] is not None]
        if len(bodies) > 1 or (bodies and self.method in READING):
            raise ValueError("give at most one of json, form and text, and none with GET or HEAD")
        _ = self.grants
        return self

    @property
    def spec(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    @property
    def grants(self) -> tuple[Rule, ...]:
        """The request itself, and any GET that the same server redirects it to."""
        origin, path, _ = split_url(self.url)
        common = {"host": origin, **({"private": True} if self.private else {})}
        pattern = PLACEHOLDER.sub("*", path)
        itself = Rule.model_validate(common | {"methods": [self.method], "paths": [pattern, f"{pattern}/"]})
        redirected = Rule.model_validate(common | {"methods": READING})
        return (redirected,) if self.method in READING else (itself, redirected)

    def check_against(self, parameters: dict[str, Any], bound: Collection[str]) -> None:
        known = parameters.get("properties", {})
        for name in names_in([self.url, self.query, self.headers, self.json_, self.form, self.text]):
            if name not in known:
                hint = (
                    did_you_mean(nearest(name, known)) or f" For those very characters, write {{{{{name}}}}}."
                )
                raise ValueError(f"http uses {{{name}}}, which is not a parameter.{hint}")
        for name in names_in(self.url):
            if name not in (*parameters.get("required", ()), *bound) and not (
                isinstance(known[name], dict) and known[name].get("default") is not None
            ):
                raise ValueError(
                    f"the url needs {name}, so make it required. An optional one goes under query."
                )
