"""Reports as PDF, Excel and PNG files."""
