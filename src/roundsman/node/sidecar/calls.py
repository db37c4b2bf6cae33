"""Takes the calls that reach a node through Redis."""

import time
from collections.abc import Callable

from roundsman.node.error_log import logged
from roundsman.node.transcripts import read_page
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.nodes import transcripts, wakeups

_PAUSE = 0.25


def listen(settings: Settings, token: str, pass_on: Callable[[bytes], None]) -> None:
    """For ever. It answers a call for a transcript itself, and passes on the supervisor's."""
    store = Store(settings)
    while True:
        with logged("listen for the supervisor's calls"):
            caller = wakeups.next_call(store, token, wait=4)
            if caller and (wanted := transcripts.asked_for(caller)):
                transcripts.answer(store, caller, read_page(settings, *wanted))
            elif caller is not None:
                pass_on(caller)
            continue
        time.sleep(_PAUSE)
