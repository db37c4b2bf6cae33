"""What a supervisor's process works with, made in the test's own."""

from contextlib import contextmanager

from roundsman.settings import load_settings
from roundsman.supervisor.app import App
from roundsman.supervisor.context import Context


@contextmanager
def supervisor_context(redis_url, **keywords):
    settings = load_settings(redis_url=redis_url, **keywords)
    with App(lambda: settings) as app:
        context = Context(app)
        try:
            yield context
        finally:
            context.store.close()
