"""The analysis tools. They fetch data and word results; `methods` does the arithmetic."""
