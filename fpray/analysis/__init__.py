"""The queries that `fpray sql` runs by name."""
