"""Reaching other systems: what the workspace says of them, and what each call is granted."""
