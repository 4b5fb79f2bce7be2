"""One module for each part of the console. Each lists its routes in PAGES."""
