"""The Celery app of the test fleet. Its tasks misbehave on their first attempt, and write down all that they do."""

import os

from tests.support.tasks import dying, habits, healthy, mornings, pending, plain, stuck
from tests.support.tasks.kit import app

__all__ = ["app", "dying", "habits", "healthy", "mornings", "pending", "plain", "stuck"]

if removed := os.environ.get("FLEET_WITHOUT"):
    app.tasks.unregister(removed)
