"""Tools, calls and results in the shapes that model providers use."""
