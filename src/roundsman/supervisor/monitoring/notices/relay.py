"""Follows the `changes` stream, logs its alarms and recoveries, and sends notices. No job ever waits for this."""

import logging
import threading
from contextlib import suppress

import msgspec
import redis

from roundsman.core.state.changes import Change
from roundsman.store.supervisor import notices
from roundsman.store.supervisor.alarms import LAPSES_AFTER, clear_alarm, raise_alarm
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.notices.targets import TIMEOUT, Notice, Target, Undelivered, notice_of, targets_of

BREATH = 0.25
"""Changes gather for this long, so that a busy fleet's are read many at a time."""
SHORTEST_WAIT, LONGEST_WAIT = 1.0, 300.0
ALARM_AFTER = 60.0
LEASE = 2.5 * TIMEOUT
_OWN_ALARM = "notice_failed"
_LOGGED = {"dispatch_id", "attempt", "task", "code", "subject", "action", "reason", "done", "charged", "requeues_left"}

log = logging.getLogger(__name__)


class Queued(msgspec.Struct):
    at: float
    notice: Notice


class Relay:
    """Any number may run. One that is `standing_by` works only while no other kind does."""

    def __init__(self, context: Context, *, standing_by: bool = False) -> None:
        self._context, self._store, self._standing_by = context, context.store, standing_by
        self._senders: dict[str, threading.Thread] = {}
        self._owing = True

    def __call__(self) -> float:
        wait = SHORTEST_WAIT / 2 if self._owing else notices.LONGEST_WAIT
        page = notices.next_page(self._store, wait, standing_by=self._standing_by)
        if page is None:
            return notices.STAND_IN_AFTER
        targets = targets_of(self._context.settings().notices)
        queued = [
            (target.key, msgspec.json.encode(Queued(page.now, notice)))
            for notice in self._notices_in(page)
            for target in targets
            if (notice.code, notice.subject) != (_OWN_ALARM, target.name)
        ]
        if notices.advance(self._store, page, queued):
            for change in page.changes.values():
                _log(change)
        self._owing = bool(targets) and self._start_senders(targets)
        return 0.0 if page.full or page.end == page.start else BREATH

    def _notices_in(self, page: notices.Page) -> list[Notice]:
        settings = self._context.settings()
        made = (notice_of(entry_id, change, settings.namespace) for entry_id, change in page.changes.items())
        oldest, resolved = page.now - LAPSES_AFTER, settings.notices.resolved
        return [
            each for each in made if each and each.ts.timestamp() > oldest and (resolved or each.kind != "resolved")
        ]

    def _start_senders(self, targets: list[Target]) -> bool:
        """One thread for each target, so that one which hangs delays no other. Whether any notice is waiting."""
        self._senders = {key: sender for key, sender in self._senders.items() if sender.is_alive()}
        counts = notices.waiting(self._store, [target.key for target in targets])
        for target, count in zip(targets, counts, strict=True):
            if count and target.key not in self._senders:
                sender = self._senders[target.key] = threading.Thread(
                    target=self._send_due, args=(target,), daemon=True
                )
                sender.start()
        return any(counts)

    def _send_due(self, target: Target) -> None:
        target.prepare()
        with suppress(redis.RedisError):
            while (stored := notices.take(self._store, target.key, LEASE)) and self._send(target, stored):
                pass

    def _send(self, target: Target, stored: bytes) -> bool:
        """Whether the target is worth another try at once."""
        queued = msgspec.json.decode(stored, type=Queued)
        try:
            target.send(queued.notice)
        except Exception as error:
            # Another library's message might hold the URL.
            cause = error if isinstance(error, Undelivered) else Undelivered(type(error).__name__)
            self._put_back(target, stored, queued, cause)
            return cause.for_good
        notices.settle(self._store, target.key, stored, "sent")
        clear_alarm(self._store, _OWN_ALARM, target.name)
        return True

    def _put_back(self, target: Target, stored: bytes, queued: Queued, cause: Undelivered) -> None:
        now = self._store.now()
        age = now - queued.at
        given_up = cause.for_good or age >= self._context.settings().notices.retry_for
        if given_up:
            notices.settle(self._store, target.key, stored, "dropped")
        else:
            # Waiting as long again as it has waited doubles the pause, with no count to keep.
            notices.settle(self._store, target.key, stored, "failed", now + min(max(age, SHORTEST_WAIT), LONGEST_WAIT))
        outcome = "is given up" if given_up else "will be tried again"
        about = {"dispatch_id": queued.notice.dispatch_id}
        log.warning("a notice did not reach %s (%s), and %s", target.name, cause, outcome, extra=about)
        if given_up or age >= ALARM_AFTER:
            message = f"notices do not reach {target.name} ({cause}); check its URL in [notices]"
            raise_alarm(self._store, _OWN_ALARM, target.name, message)


def _log(change: Change) -> None:
    facts = {name: getattr(change, name) for name in _LOGGED}
    if change.kind == "recovery":
        done = "" if change.done else " not done"
        level = logging.ERROR if change.action == "fail" and change.done else logging.INFO
        facts["event"] = "recovery"
        log.log(level, "%s: %s%s: %s", change.dispatch_id, change.action, done, change.detail, extra=facts)
    elif change.cleared:
        log.info("alarm %s cleared: %s", change.code, change.subject, extra=facts | {"event": "alarm_cleared"})
    else:
        log.warning("alarm %s: %s", change.code, change.message, extra=facts | {"event": "alarm"})
