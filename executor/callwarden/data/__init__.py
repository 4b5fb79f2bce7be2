"""Sources, and the queries that run on them in the jail."""
