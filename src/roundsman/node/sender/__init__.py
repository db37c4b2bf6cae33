"""Inside any process that sends tasks: records the messages that have a `queue_timeout`."""
