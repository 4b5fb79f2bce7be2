"""How an analytics tool is declared, found and run."""
