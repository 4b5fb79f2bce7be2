"""What a tool author writes against. Runs on Python 3.10 and later."""
