"""The job file: reading it, expanding its sweep, validating each point, and naming what it computes."""
