"""The `roundsman` command."""
