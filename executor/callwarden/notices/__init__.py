"""Messages to people and systems, on named channels, through the proxy."""
