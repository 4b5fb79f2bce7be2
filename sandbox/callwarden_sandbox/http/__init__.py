"""Tools that make one HTTP request."""
