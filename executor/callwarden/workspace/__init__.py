"""A workspace on disk: its folders and its settings."""
