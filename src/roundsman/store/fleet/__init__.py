"""Fleet state, as it is stored."""
