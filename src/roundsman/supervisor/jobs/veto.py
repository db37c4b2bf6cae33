"""The `before_requeue` setting: a function of the user's that may forbid a requeue."""

import logging
import pkgutil
import threading
from collections.abc import Callable

from roundsman.core.events.records import Verdict
from roundsman.core.views import dispatch_view
from roundsman.errors import SettingsError
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs.facts import DispatchFacts

PATIENCE = 10.0

log = logging.getLogger(__name__)


def load_hook(name: str) -> Callable[..., object]:
    try:
        hook: Callable[..., object] = pkgutil.resolve_name(name)
    except Exception as error:
        raise SettingsError(
            f"before_requeue names {name}, which cannot be imported ({error}); check the name"
        ) from None
    if not callable(hook):
        raise SettingsError(f"before_requeue names {name}, which is not a function")
    return hook


def is_vetoed(context: Context, case: DispatchFacts, verdict: Verdict) -> bool:
    """Only a plain False is a veto. A function that raises or hangs must not leave stuck work where it is."""
    name = context.settings().before_requeue
    if not name or case.dispatch is None:
        return False
    view, answers = dispatch_view(case.dispatch, verdict.at), []

    def ask() -> None:
        try:
            answers.append(load_hook(name)(view))
        except Exception:
            log.exception("before_requeue raised, so %s is requeued", case.id)

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return bool(answers) and answers[0] is False
