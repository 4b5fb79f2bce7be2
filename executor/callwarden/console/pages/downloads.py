"""Where a download link leads a browser, so that its owner can sign in first."""

from starlette.responses import Response

from callwarden.console.visit import Page, Visit
from callwarden.fronts.downloads import download


async def _download(visit: Visit) -> Response:
    return await download(visit.core, visit.caller, visit.path["name"])


PAGES = (Page("downloads/{name}", _download),)
