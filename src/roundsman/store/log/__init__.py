"""The event log, the public `changes` stream, and how far they have been read."""
