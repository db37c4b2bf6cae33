"""The policy of each dispatch under one rulebook, remembered: few are distinct, and working one out is slow."""

import hashlib
import logging

import msgspec

from roundsman.core.rules.policy import Declared, Policy
from roundsman.core.state.dispatches import Dispatch
from roundsman.errors import BadInput
from roundsman.settings import Settings

MOST_REMEMBERED = 10_000

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode


class Policies:
    def __init__(self, settings: Settings) -> None:
        self.rulebook = settings.rulebook
        self.fingerprint = hashlib.sha256(msgspec.json.encode(self.rulebook, order="sorted")).hexdigest()[:16].encode()
        self._known: dict[tuple[str | None, bytes], Policy] = {}

    def of(self, dispatch: Dispatch) -> Policy:
        return self.for_task(dispatch.task, dispatch.policy)

    def for_task(self, task: str | None, declared: Declared | None) -> Policy:
        key = task, _encode(declared)
        if key not in self._known:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            try:
                self._known[key] = self.rulebook.policy(task, declared)
            except BadInput as error:
                log.error("the options that %s declares cannot be used: %s", task, error)
                self._known[key] = self.rulebook.policy(task)
        return self._known[key]
