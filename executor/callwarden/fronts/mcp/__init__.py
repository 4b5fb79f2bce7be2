"""The MCP front. Only `protocol` and `handlers` import the SDK, and they are loaded at first use."""
