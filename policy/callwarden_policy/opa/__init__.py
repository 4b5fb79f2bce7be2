"""Real OPA: building and checking bundles, running the server, and asking it."""
