"""A node's way to the ledger, which never keeps a task waiting for long."""

import logging
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import redis

from roundsman.node import faults, outages
from roundsman.settings import Settings
from roundsman.store.connection import QuickStore, Store, without_password

TIMEOUT = 2.0
REST = 5.0
"""After Redis has failed to answer, routine calls do not try it for this long."""

log = logging.getLogger("roundsman")
_P = ParamSpec("_P")
_T = TypeVar("_T")
_silent_until: dict[str, float] = {}
"""By URL, for the whole process."""


def note_silence(settings: Settings) -> None:
    _silent_until[settings.redis_url] = time.monotonic() + REST


def is_silent(settings: Settings) -> bool:
    """Whether the ledger has just failed to answer anything in this process."""
    return time.monotonic() < _silent_until.get(settings.redis_url, 0.0)


class LedgerAway(Exception):
    """The ledger could not be reached, or would not take the write."""


class LedgerFault(LedgerAway):
    """The call failed by a fault of ours, such as an error in a script. No waiting will mend that."""


class LedgerClient:
    def __init__(self, settings: Settings) -> None:
        self.store = QuickStore(settings, timeout=TIMEOUT)
        self._rest_until = 0.0
        self._away = False

    def call(self, function: Callable[Concatenate[Store, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        if self._away and time.monotonic() < self._rest_until:
            raise LedgerAway
        return self.call_now(function, *args, **kwargs)

    def call_now(self, function: Callable[Concatenate[Store, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Try even during a rest."""
        try:
            try:
                result = function(self.store, *args, **kwargs)
            except redis.ConnectionError:
                # Most often a connection that Redis closed while it lay idle. Every call of a node may be repeated.
                result = function(self.store, *args, **kwargs)
        except Exception as error:
            if faults.is_from_signal(error):
                raise
            if not isinstance(error, OSError) and not outages.is_redis_outage(error):
                faults.record("ledger", error)
                raise LedgerFault from None
            self._lost(error)
            raise LedgerAway from None
        if self._away:
            self._away = False
            log.warning("Roundsman has its Redis back")
        return result

    def _lost(self, error: Exception) -> None:
        # A refusal costs nothing to repeat; it is the waiting for a silent server that must be rare.
        self._rest_until = time.monotonic() + 0.1
        if isinstance(error, redis.TimeoutError):
            self._rest_until = time.monotonic() + REST
            note_silence(self.store.settings)
        if not self._away:
            self._away = True
            where = without_password(self.store.settings.redis_url)
            log.warning("Roundsman cannot use Redis at %s (%s); tasks go on unfenced until it can", where, error)
