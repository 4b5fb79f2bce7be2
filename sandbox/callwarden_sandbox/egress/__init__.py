"""The only way out of a jail: it judges, adds credentials to, bounds and records every request."""
