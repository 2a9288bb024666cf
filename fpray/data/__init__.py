"""From a job's `data` block to numbered rows, read on demand."""
