"""Folds events into fleet state."""
