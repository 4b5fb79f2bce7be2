"""The web console: pages that are rendered here, with a little script for what must stay live."""
