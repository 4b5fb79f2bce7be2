"""Runs HTTP tools. The host sends each request, after judging it as it would any tool's."""

import contextlib
import json
import mimetypes
from typing import Any
from urllib.parse import quote, urljoin

from callwarden_policy.egress.grant import READING
from callwarden_policy.egress.hosts import Url
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.http.placing import MAX_HEAD, Request, build
from callwarden_sandbox.http.responses import Response, error_of, output_of
from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode
from callwarden_sandbox.runners.refusals import as_refusals

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_FOR_ANY_HOST = {
    "accept": "application/json, */*;q=0.5",
    "accept-encoding": "gzip",
    "user-agent": "callwarden",
}


def load(settings: dict[str, Any]) -> worker.Runner:
    return _handle


@as_refusals()
def _handle(order: dict[str, Any], arguments: bytes) -> bytes:
    spec = order["http"]
    request = build(spec, json.loads(arguments))
    response = _followed(request._replace(headers=_FOR_ANY_HOST | order["headers"] | request.headers))
    if response.status == 303 and "location" in response.headers:
        return encode({"status": response.status, "location": response.headers["location"]})
    if not 200 <= response.status < 300:
        raise error_of(response)
    if response.body and not (response.is_text or spec.get("select")):
        kind = response.media_type
        file = {
            "ask": "save_file",
            "name": f"response{mimetypes.guess_extension(kind) or ''}",
            "media_type": kind,
        }
        output = encode(worker.ask_host(file, response.body))
    else:
        output = output_of(response, spec.get("select"))
    if "keep_headers" not in spec:
        return output
    kept = {name: response.headers.get(name.lower()) for name in spec["keep_headers"]}
    return b'{"body":%s,"headers":%s}' % (output, encode(kept))


def _followed(request: Request) -> Response:
    for _ in range(_MAX_REDIRECTS + 1):
        if len(request.url) > MAX_HEAD:
            raise Failed(Fault("upstream_error", "The server redirected to a URL that is too long."))
        asked = {"ask": "fetch", "method": request.method, "url": request.url, "headers": request.headers}
        head, _, body = worker.exchange(asked, request.body).partition(b"\n")
        response = Response(**json.loads(head), body=body)
        if response.status not in _REDIRECTS or "location" not in response.headers:
            return response
        if response.status == 303 and request.method not in READING:
            return _seen_elsewhere(request, response)
        request = _redirected(request, response)
    raise Failed(Fault("upstream_error", f"The server redirected more than {_MAX_REDIRECTS} times."))


def _seen_elsewhere(request: Request, response: Response) -> Response:
    """The write has happened, so failing to read about it must not look like its failure."""
    with contextlib.suppress(worker.HostError, Failed):
        found = _followed(_redirected(request._replace(method="GET", body=b""), response))
        if found.status == 200:
            return found
    return response


def _redirected(request: Request, response: Response) -> Request:
    try:
        url = urljoin(request.url, quote(response.headers["location"], "/?#:@!$&'()*+,;=%[]"))
        same_origin = Url.of(url)[:2] == Url.of(request.url)[:2]
    except ValueError as error:
        raise Failed(Fault("upstream_error", f"The server's redirect cannot be followed: {error}.")) from None
    headers = request.headers
    if not same_origin:
        headers = _FOR_ANY_HOST | {
            name: headers[name] for name in ("accept", "content-type") if name in headers
        }
    if request.method not in READING and response.status not in (307, 308):
        # Browsers go on with a GET, whose success would pass for that of a write that may never have happened.
        message = f"The server answered the {request.method} with HTTP {response.status}, to {url[:200]}"
        raise Failed(
            Fault("upstream_error", f"{message}. Check whether it took effect; tell the tool's author.")
        )
    return request._replace(url=url, headers=headers)
