"""Held calls: who may approve them, and their votes."""
