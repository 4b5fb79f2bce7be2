"""Hash chains of every decision and outcome."""
