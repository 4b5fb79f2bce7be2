"""The SQL engines. Imports nothing, so that a process loads only the driver it needs."""
