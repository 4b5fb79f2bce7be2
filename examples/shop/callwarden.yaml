sources:
  # A folder of CSV files, one table each. It could be a .duckdb, .parquet or .xlsx file.
  shop: {path: data/shop, tenants: [acme]}

console:
  # The shop has one tenant. With several, remove this, unless every tenant's auditors may read all of rego/.
  show_shared_rules: true
