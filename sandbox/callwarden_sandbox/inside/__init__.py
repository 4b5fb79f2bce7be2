"""Code that runs inside the jail. Runs on Python 3.10 and later; every import slows each fork."""
