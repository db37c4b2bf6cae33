"""`roundsman.install(app)`. It does nothing until a worker starts, or a task with a `queue_timeout` is sent."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from celery import bootsteps

from roundsman.core.rules.policy import OPTION_NAMES
from roundsman.errors import SettingsError
from roundsman.node.sender.seam import record_sendings
from roundsman.settings import Settings, load_settings

log = logging.getLogger("roundsman")

installed: list[Settings] = []
"""What `install` was last given in this process, so that triggers sent from it find the same supervisor."""


def install(app: Any, *, config: str | Path | None = None, **settings: object) -> None:
    """Have the workers of a Celery app supervised. Takes any setting, or any option of `[defaults]`, as a keyword."""
    if not hasattr(app, "steps"):
        raise SettingsError(f"install takes a Celery app, not {type(app).__name__}")
    loaded = load_settings(config, **settings)
    installed[:] = [loaded]
    named = OPTION_NAMES & {*settings, *settings.get("defaults", ())}  # type: ignore[misc]
    keywords = {name: loaded.defaults[name] for name in named}

    record_sendings(app, loaded, keywords)

    class Roundsman(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.components:Pool",)
        after_pool: Callable[[], None] | None = None

        def start(self, worker: Any) -> None:
            if self.after_pool:
                self.after_pool()

        def create(self, worker: Any) -> None:
            # A web process that only sends tasks imports its app too, and need not pay for this.
            from roundsman.node.consumer.startup import supervise

            try:
                self.after_pool = supervise(worker, loaded, keywords)
            except SettingsError as error:
                sys.exit(f"roundsman: {error}")
            except OSError as error:
                log.error("Roundsman cannot start in this worker (%s), so its tasks run unsupervised", error)
            except Exception:
                log.exception("Roundsman cannot start in this worker, so its tasks run unsupervised")

    steps = app.steps["worker"]
    steps -= {step for step in steps if getattr(step, "name", None) == Roundsman.name}
    steps.add(Roundsman)
