"""The process that folds the event log into fleet state."""
