"""The expressions of plans. They are parsed and evaluated only in a jail."""
