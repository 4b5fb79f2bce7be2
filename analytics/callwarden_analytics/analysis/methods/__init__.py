"""Statistics on arrays, which know nothing of models, queries or tools."""
