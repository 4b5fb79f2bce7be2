"""The loopback API that every gateway calls. It prints its HTTP and HTTPS ports, and writes its authority."""

import asyncio
import json
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from callwarden_sandbox.egress.certificates import Certificates

HOST = "api.bench.test"
SIZES = {"small": 1, "large": 10_000}
"""Orders in an answer. The large one has 1 MB."""
_ORDERS = {
    size: json.dumps(
        [
            {
                "id": n,
                "customer": f"C{n % 977:06}",
                "amount": n % 500 + 0.25,
                "note": "left at the front desk",
            }
            for n in range(count)
        ]
    ).encode()
    for size, count in SIZES.items()
}


def check(size, number, answer):
    assert (answer["asked"], len(answer["orders"])) == (number, SIZES[size]), str(answer)[:500]
    assert answer["orders"][-1]["id"] == SIZES[size] - 1


async def orders(request):
    body = b'{"asked":%d,"orders":%s}' % (int(request.query["n"]), _ORDERS[request.match_info["size"]])
    return web.Response(body=body, content_type="application/json")


async def main(authority):
    app, certificates = web.Application(), Certificates()
    app.router.add_get("/{size}", orders)
    authority.write_bytes(certificates.authority)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    for tls in (None, certificates.context(HOST)):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    print(*(port for _, port in runner.addresses), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1])))
