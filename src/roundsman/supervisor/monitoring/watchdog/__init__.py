"""Alarms about what no one dispatch shows: the supervisor's own `processes`, and the `consumers` of queues."""
