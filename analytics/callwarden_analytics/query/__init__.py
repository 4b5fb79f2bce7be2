"""The tools that describe a model and query it."""
