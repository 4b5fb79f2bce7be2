"""Turns CSV, Parquet and Excel files into one DuckDB database."""
