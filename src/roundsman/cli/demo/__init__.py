"""`roundsman demo`."""
