"""A run folder: Parquet parts, the manifest that commits them, and DuckDB's views of both."""
