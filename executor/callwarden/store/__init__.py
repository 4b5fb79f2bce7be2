"""Durable state, under migrations."""
