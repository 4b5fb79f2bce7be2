"""How much may be used, how fast, and whether at all."""
