"""Waiting for something to happen, with a deadline that only a failure reaches."""

import time


def until(condition, what="the condition", timeout=45):
    """Return the first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return value
