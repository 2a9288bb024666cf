"""The one loop, its outcomes, and the verdict on a trace."""
