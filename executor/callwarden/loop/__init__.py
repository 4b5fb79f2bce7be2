"""A small agent loop for OpenAI-compatible models, and its evaluation. Both use only the client."""
