sources:
  # A folder of CSV files, one table each. It could be a .duckdb, .parquet or .xlsx file.
  shop: {path: data/shop, tenants: [acme]}
