"""The built-in BI tools and their semantic layer."""
