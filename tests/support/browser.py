"""A real Chromium. To install one where there is none: python -m tests.support.browser"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

_DOWNLOADS = Path(__file__).parents[2] / ".tools" / "browsers"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def _installed():
    return shutil.which("chromium") or shutil.which("google-chrome")


@contextlib.contextmanager
def chromium():
    os.environ["PLAYWRIGHT_BROWSERS_PATH"] = str(_DOWNLOADS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_installed(), args=_QUIET)


@contextlib.contextmanager
def watched_page(browser, origins, **options):
    """A tab that fails the test after a script error, a dialog, a CSP violation or a request to another origin."""
    complaints = []

    def on_request(request):
        if "{}://{}".format(*urlsplit(request.url)) not in origins:
            complaints.append(f"request to {request.url}")

    def on_message(message):
        if message.type in ("error", "warning") and not message.text.startswith("Failed to load resource"):
            complaints.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(30_000)
        context.on("request", on_request)
        context.on("console", on_message)
        context.on("weberror", lambda error: complaints.append(str(error.error)))
        context.on("dialog", lambda dialog: (complaints.append(f"dialog {dialog.message}"), dialog.dismiss()))
        page = context.new_page()
        page.complaints = complaints
        yield page
    assert not complaints


def _install():
    if _installed() or (_DOWNLOADS / "installed").exists():
        return
    print("Installing Chromium for the console's tests, once", file=sys.stderr)
    if os.geteuid() == 0 and shutil.which("apt-get"):
        apt = {"env": os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, "stdout": subprocess.DEVNULL}
        subprocess.run(["apt-get", "update", "-qq"], **apt)
        subprocess.run(
            ["apt-get", "install", "-qq", "--no-install-recommends", "chromium", "fonts-dejavu-core"], **apt
        )
        if _installed():
            return
    # Ubuntu has Chromium only as a snap, so root may end up here too.
    libraries = ["--with-deps"] if os.geteuid() == 0 and shutil.which("apt-get") else []
    command = [sys.executable, "-m", "playwright", "install", *libraries, "--only-shell", "chromium"]
    if (
        subprocess.run(command, env=os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(_DOWNLOADS)}).returncode
        == 0
    ):
        (_DOWNLOADS / "installed").touch()
    else:
        print(
            "No Chromium could be installed, so tests/console will fail. Put `chromium` on PATH.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    _install()
