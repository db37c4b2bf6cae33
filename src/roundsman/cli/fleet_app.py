"""Imports the user's Celery app, for the commands that take `-A`."""

import sys
from contextlib import redirect_stdout

from celery import Celery
from celery.app.utils import find_app

from roundsman.core.events.redaction import redact
from roundsman.errors import BadInput


def load_app(name: str) -> Celery:
    """As `celery -A NAME beat` would, so that entries added by signal handlers are there too."""
    try:
        # What the app prints as it loads must not end up in our JSON.
        with redirect_stdout(sys.stderr):
            app = find_app(name)
            if isinstance(app, Celery):
                app.loader.import_default_modules()
                app.finalize()
                return app
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"cannot load the Celery app {name!r} ({type(error).__name__}: {redact(str(error)):.200}); "
            f"run this where `celery -A {name} beat` runs"
        ) from None
    raise BadInput(f"{name!r} is a {type(app).__name__}, not a Celery app; name the app, like -A proj.celery:app")
