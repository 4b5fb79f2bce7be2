"""A client of upstream MCP servers, for the jail. The SDK's would add some 40 MB to each caller's worker."""
