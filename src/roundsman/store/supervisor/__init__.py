"""What the supervisor's processes share: what is due, alarms, notices and who is running."""
