"""Other people's MCP servers behind the pipeline: their declarations, pins, sessions and held tools."""
