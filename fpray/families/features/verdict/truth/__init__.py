"""The first and the final explanation, held against what the user knows to be the cause."""
