"""The Celery app of the test fleet. Its tasks misbehave on their first attempt, and write down all that they do."""

import os
from importlib import import_module

from tests.support.tasks import dying, habits, healthy, mornings, plain, stuck
from tests.support.tasks.kit import app

__all__ = ["app", "dying", "habits", "healthy", "mornings", "plain", "stuck"]

# Release 1 refuses the options of these tasks.
if not os.environ.get("FLEET_RELEASE_1"):
    import_module("tests.support.tasks.pending")
if removed := os.environ.get("FLEET_WITHOUT"):
    app.tasks.unregister(removed)
