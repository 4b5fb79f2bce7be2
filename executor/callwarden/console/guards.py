"""What every request must pass, and what every answer tells the browser."""

import hmac
from urllib.parse import parse_qsl

from callwarden.console.parts import Refusal
from callwarden.console.visit import Visit
from callwarden.fronts.http_front import has_client_certificate
from callwarden.fronts.mcp.site import Site

MAX_FORM_BYTES = 4 << 20
MAX_PUBLIC_FORM_BYTES = 16 << 10
_MAX_FIELDS = 1000
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # Under no-referrer, a form's Origin would be null.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_FORGED = "This form is out of date, or did not come from the console, so nothing was done. Reload the page."


def check_connection(visit: Visit) -> None:
    site = Site(visit.settings, visit.parts.on_loopback)
    if objection := site.objection({"host": visit.request.headers.get("host", "")}):
        raise Refusal(403, objection)
    if (tls := visit.parts.started_with.tls) and tls.client_ca and not has_client_certificate(visit.request):
        raise Refusal(403, "This service takes only browsers with a client certificate.")


def check_sender(visit: Visit) -> None:
    headers = visit.request.headers
    # A browser leaves a default port out of Origin, and writes the name in lower case.
    default_port = ":443" if visit.origin.startswith("https:") else ":80"
    ours = (None, visit.own_origin, visit.origin.lower().removesuffix(default_port))
    if headers.get("origin") not in ours or headers.get("sec-fetch-site") not in (None, "same-origin"):
        raise Refusal(403, f"{_FORGED} Behind a proxy, the operator has to set public_url.")


async def read_form(visit: Visit, most: int) -> dict[str, str]:
    body = bytearray()
    async for piece in visit.request.stream():
        body += piece
        if len(body) > most:
            raise Refusal(413, f"A form may have {most >> 10:,} kB. Go back and shorten it.")
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Refusal(400, f"A form must be UTF-8, with at most {_MAX_FIELDS:,} fields.") from None
    form = {name: value.replace("\r\n", "\n") for name, value in pairs}  # Browsers send line ends as CRLF.
    if not hmac.compare_digest(form.get("csrf", "").encode(), visit.csrf.encode()):
        raise Refusal(403, _FORGED)
    return form
