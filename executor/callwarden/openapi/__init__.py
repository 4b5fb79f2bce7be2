"""Turns an OpenAPI document into tool files. The document is untrusted, and nothing is fetched for it."""
