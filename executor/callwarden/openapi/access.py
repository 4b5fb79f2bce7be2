"""Where an operation is sent, and with which secrets."""

import re
from typing import NamedTuple

from callwarden.openapi.document import Document, Node, Operation, Unsupported, member
from callwarden.openapi.names import snake
from callwarden.openapi.requests import literal, parameters_of
from callwarden_policy.egress.rules import Rule
from callwarden_sandbox.http.placing import split_url

_AUTHORIZATION = ("header", "authorization")
_BASE = re.compile(r"https?://[^/?#@{}*\s]+(/[^?#{}]*)?")


class Scheme(NamedTuple):
    name: str
    placement: Node
    """The keys of a secret in callwarden.yaml that say where it goes."""
    fills: tuple[str, str]


def checked_base(url: str) -> str:
    """Raises ValueError."""
    if not _BASE.fullmatch(url):
        raise ValueError("it must be http:// or https:// and a host, without a user, query or variable")
    origin, path, _ = split_url(url)
    Rule.model_validate(origin)
    return origin + literal(path).rstrip("/")


def base_of(document: Document, operation: Operation) -> str:
    levels = (member(node, "servers", list) for node in (operation.node, operation.item, document.root))
    urls = [_filled(server) for server in next(filter(None, levels), [])[:20]]
    # The first server is the one meant, though it is often listed again with TLS.
    url = (
        next((each for each in urls if each == urls[0].replace("http://", "https://", 1)), urls[0])
        if urls
        else ""
    )
    try:
        base = checked_base(f"https:{url}" if url.startswith("//") else url)
    except ValueError:
        raise Unsupported(f"its server, {url[:100]!r}, is not a whole URL. Give --base-url") from None
    if Rule.model_validate(split_url(base)[0]).private:
        raise Unsupported(
            f"its server, {base[:100]}, is a private address. To allow that, give it as --base-url"
        )
    return base


def _filled(server: Node) -> str:
    variables = member(server, "variables", dict)
    return re.sub(
        r"\{([^{}]*)\}",
        lambda found: str(member(variables, found[1], dict).get("default", found[0]))[:200],
        member(server, "url", str)[:2000].strip(),
    )


def schemes_of(document: Document, operation: Operation, preferred: str | None) -> list[Scheme]:
    """Of the alternatives that can be met, a token comes before a password, and that before nothing."""
    holder = operation.node if "security" in operation.node else document.root
    choices = [each for each in member(holder, "security", list)[:50] if isinstance(each, dict)]
    met, obstacle = [], None
    for choice in choices:
        try:
            met.append([_scheme(document, name) for name in choice])
        except Unsupported as why:
            obstacle = why
    if obstacle and not met:
        raise obstacle

    def rank(schemes: list[Scheme]) -> tuple[bool, ...]:
        is_password = any("basic_user" in scheme.placement for scheme in schemes)
        return all(scheme.name != preferred for scheme in schemes), not schemes, is_password

    chosen = (*_implied(document, operation), *min(met, key=rank, default=[]))
    return list({scheme.fills: scheme for scheme in chosen}.values())


def _implied(document: Document, operation: Operation) -> list[Scheme]:
    """Some documents ask for the credential as a parameter, which a model must not be asked for."""
    given = parameters_of(document, operation).get(_AUTHORIZATION, {})
    return [Scheme("whole_header", {"header": "Authorization"}, _AUTHORIZATION)] * (
        given.get("required") is True
    )


def secret_name(api: str, scheme: Scheme) -> str:
    return f"{api}_{snake(scheme.name)[:60] or 'key'}"


def _scheme(document: Document, name: str) -> Scheme:
    given = document.resolved(
        member(member(document.root, "components", dict), "securitySchemes", dict).get(name)
    )
    kind, place, key = (member(given, each, str) for each in ("type", "in", "name"))
    kind = member(given, "scheme", str).lower() if kind == "http" else kind
    if kind in ("bearer", "oauth2", "openIdConnect", "basic"):
        return Scheme(name, {"basic_user": "YOUR_USER"} if kind == "basic" else {}, _AUTHORIZATION)
    if (
        kind == "apiKey"
        and place in ("header", "query", "cookie")
        and re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", key)
    ):
        if "x-amazon-apigateway-authtype" in given and "sigv4" in str(given).lower():
            raise Unsupported("it needs signed requests (AWS Signature Version 4)")
        placement = {"header": "Cookie", "prefix": f"{key}="} if place == "cookie" else {place: key}
        return Scheme(name, placement, (place, key.lower()))
    raise Unsupported(f"its security scheme {name[:60]!r} is not a token, key or password. See --secret")
