"""Semantic models, and the SQL that answers questions about them."""
