"""One module per agent CLI."""
