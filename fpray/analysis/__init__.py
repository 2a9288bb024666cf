"""A run as SQL: its views, and the named queries. Those here serve every family, and each family brings its own."""
