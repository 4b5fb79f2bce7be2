from callwarden_sandbox import tool


@tool(risk="low", labels=["outbound"])
def post_status(text: str) -> dict[str, str]:
    """Post a line on the shop's public status page.

    Args:
        text: One sentence, which anyone can read.
    """
    # A real tool would post it here.
    return {"posted": text}
