"""The host side of the jail: it starts templates and supervises workers, and trusts neither."""
