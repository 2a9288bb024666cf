"""What every layer shares: errors, seeds, settings, typed rows, units of work, and users' code."""
