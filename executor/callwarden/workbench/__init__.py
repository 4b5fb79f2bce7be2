"""Trying a policy out: explaining, replaying and shadowing decisions."""
