import urllib.request

from callwarden_sandbox import tool


@tool(risk="read", egress=["tracking.example.com"])
def read_tracking_page(url: str) -> str:
    """Read a parcel's tracking page.

    Args:
        url: An address at tracking.example.com.
    """
    with urllib.request.urlopen(url) as reply:
        return str(reply.read().decode())
