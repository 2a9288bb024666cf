"""Images, text and tables: three ways to cut and mask an input."""
