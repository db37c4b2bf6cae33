"""The Celery app of the test fleet. Its tasks misbehave on their first attempt, and write down all that they do."""

from tests.support.tasks import dying, healthy, plain, stuck
from tests.support.tasks.kit import app

__all__ = ["app", "dying", "healthy", "plain", "stuck"]
