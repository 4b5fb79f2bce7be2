"""The example workspace, with what only the demo has: recent sales, a channel, a plan and a tool with egress."""

import calendar
import contextlib
import csv
import itertools
import json
import random
import secrets
import shutil
import threading
from collections.abc import Iterator
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from callwarden.workspace.example import write_example
from callwarden.workspace.layout import SETTINGS_FILE

_REGIONS = ("north", "east", "south", "west")
_TRADES = ("Bakery", "Clinic", "Garage", "Hotel", "School", "Studio")
_MONTHS, _ORDERS_A_MONTH, _ORDERS_IN_THE_FALL = 6, 12, 5
_CHANNEL = """
channels:
  # The demo's own receiver, which ends with it.
  team: {{webhook: "{url}/team", signing_secret: {{file: webhook.secret}}, tenants: [acme], use: agents}}
"""


class Receiver(ThreadingHTTPServer):
    """Stands for the team's chat, and for a host that no tool was granted."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received: list[dict[str, Any]] = []


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        self.server.received.append(
            json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        )
        self.send_response(204)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def receiving() -> Iterator[Receiver]:
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()


def write_shop(root: Path, receiver_url: str, today: date) -> None:
    write_example(root)
    for name in ("sales.yaml", "pages.py"):
        shutil.copyfile(Path(__file__).parent / "tools" / name, root / "tools" / name)
    (root / "webhook.secret").touch(0o600)
    (root / "webhook.secret").write_text(secrets.token_hex(32))
    with open(root / SETTINGS_FILE, "a") as settings:
        settings.write(_CHANNEL.format(url=receiver_url))
    customers = [
        (f"C{101 + number}", f"{region.title()} {trade}", region, f"orders@{region}-{trade.lower()}.example")
        for number, (region, trade) in enumerate(itertools.product(_REGIONS, _TRADES))
    ]
    orders = [(f"B{10_001 + number}", *order) for number, order in enumerate(_orders(customers, today))]
    for name, rows in (("customers", customers), ("orders", orders)):
        with open(root / f"data/shop/{name}.csv", "a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def _orders(customers: list[tuple[str, str, str, str]], today: date) -> Iterator[tuple[str, date, str, str]]:
    """Each month is like the others, whatever its length, except that last month the east ordered far less often."""
    chance, first = random.Random(1), today.replace(day=1)
    for months_ago in range(_MONTHS):
        days = calendar.monthrange(first.year, first.month)[1]
        for customer, _, region, _ in customers:
            for _order in range(
                _ORDERS_IN_THE_FALL if (months_ago, region) == (1, "east") else _ORDERS_A_MONTH
            ):
                day, total = first + timedelta(int(chance.random() * days)), chance.uniform(300, 500)
                if day < today:
                    yield customer, day, "delivered", f"{total:.2f}"
        first = (first - timedelta(1)).replace(day=1)
