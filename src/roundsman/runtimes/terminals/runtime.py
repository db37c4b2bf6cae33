"""A runtime whose workers something else started, and that is watched through their terminals."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Literal, get_args
from uuid import uuid4

import msgspec

from roundsman.agents import known_agents
from roundsman.agents.base import Terminal
from roundsman.core.events.records import Event, Kind, Probe, Reason, Record, Recovery, Verdict
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.screens import Rules
from roundsman.core.times import format_duration
from roundsman.errors import BadInput
from roundsman.runtimes.base import Postponed, ProbeResult, Runtime, Subject
from roundsman.runtimes.screen_rules import load_rules
from roundsman.runtimes.terminals.captures import Capture, TerminalError
from roundsman.runtimes.terminals.compaction import Compaction, CompactionProgress
from roundsman.runtimes.terminals.keyboard import InputBlocked, Keyboard
from roundsman.runtimes.terminals.screen_history import ProbeUpdate, ScreenHistory, probe_period, update_probe
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger import watches
from roundsman.store.ledger.rows import Row, read_row
from roundsman.store.supervisor.alarms import clear_alarm

RETRY_IN = 3.0
_RULES_KEPT_FOR = 10.0
_LATE_NOTICE = 30.0
"""A check that was under way may raise its alarm this long after the prompt has gone."""
_AFTER_A_LIMIT = "The usage limit has reset. Go on with the task."

log = logging.getLogger(__name__)


class Target(Record):
    """Where a watched worker is. Each runtime adds its own fields."""

    agent: str | None = None

    def encoded(self) -> str:
        return msgspec.json.encode(self).decode()


class TerminalRuntime(Runtime):
    bound_to_host = True
    when_suspended = "it is not judged stuck until it is resumed, but its agent cannot be paused, and goes on"

    def capture(self, rows: Sequence[Row]) -> list[Capture]:
        """One for each, in order."""
        raise NotImplementedError

    def keyboard(self, row: Row, terminal: Terminal) -> Keyboard:
        raise NotImplementedError

    def end_worker(self, row: Row) -> None:
        """End the fenced attempt's processes, and never those of the attempt that follows it."""
        raise NotImplementedError

    def start_worker(self, row: Row) -> Target:
        """Start the row's attempt, unless it has been started."""
        raise NotImplementedError

    def let_go(self, row: Row) -> None:
        self._start_afresh(row)
        for code in ("cannot_steer", "host_gone"):
            clear_alarm(self.store, code, row.id)

    def rules(self) -> Rules:
        return _recent_rules(tuple(self.store.settings.screen_rules), self.store.now() // _RULES_KEPT_FOR)

    def probe(self, subjects: Sequence[Subject], now: float) -> list[ProbeResult]:
        running = [subject for subject in subjects if subject.row.phase == "running"]
        try:
            found = self._probe_running(running, now) if running else {}
            waiting = Probe(probed_at=now, status="not_started")
        except BadInput as error:
            found, waiting = {}, Probe(probed_at=now, status="unknown", stall_reason=str(error))
        return [found.get(row.id) or ProbeResult(waiting, _next_tick(policy, now)) for row, policy in subjects]

    def cannot_compact(self, row: Row) -> str | None:
        if _terminal_of(row):
            return None
        return "it is watched with no --agent whose command to compact is known"

    def in_the_way(self, row: Row) -> str | None:
        terminal = _terminal_of(row)
        try:
            if terminal:
                self.keyboard(row, terminal).unblocked_screen()
        except TerminalError as error:
            return str(error)
        return None

    def compact(self, row: Row, verdict: Verdict) -> None:
        with watches.steering(self.store, row.id) as ours:
            fresh = read_row(self.store, row.id)
            if not (ours and fresh and fresh.compaction and fresh.attempt == row.attempt):
                return
            asked = msgspec.json.decode(fresh.compaction, type=Verdict)
            if ending := self._advance_compaction(fresh, asked):
                outcome, detail = ending
                said = Recovery(action="compact_and_resume", done=outcome == "ok", detail=detail, reason=asked.reason)
                watches.close_compaction(self.store, fresh, outcome, said)

    def notify(self, row: Row) -> None:
        """An agent that a usage limit stopped does not go on by itself, so its release tells it to."""
        fresh, terminal = read_row(self.store, row.id), _terminal_of(row)
        if fresh is None or fresh.suspended or not row.account:
            return
        with watches.steering(self.store, row.id) as ours:
            [released] = watches.recall(self.store, [row], "released")
            if not ours or float(released or 0) >= (row.not_before or 0.0):
                return
            watches.remember(self.store, "released", [(row, self.store.now())])
            try:
                if terminal and (keyboard := self.keyboard(row, terminal)).unblocked_screen()[0] == "usage_limit":
                    keyboard.send_message(_AFTER_A_LIMIT)
            except TerminalError as error:
                log.warning("%s was not told that its usage limit has reset: %s", row.id, error)

    def stop(self, row: Row) -> None:
        with self._steering(row):
            if row.ended:
                self.end_worker(row)
                self.let_go(row)
            elif watches.recall(self.store, [row], "way_is_clear") == [None]:
                self.end_worker(row)
                watches.remember(self.store, "way_is_clear", [(row, True)])

    def restart(self, row: Row, policy: Policy) -> str:
        with self._steering(row):
            self._start_afresh(row)
            target = self.start_worker(row)
            clear_alarm(self.store, "cannot_steer", row.id)
            return target.encoded()

    def _start_afresh(self, row: Row) -> None:
        watches.forget(self.store, row.id)
        for reason in get_args(Reason):
            clear_alarm(self.store, reason, row.id)

    @contextmanager
    def _steering(self, row: Row) -> Iterator[None]:
        with watches.steering(self.store, row.id) as ours:
            fresh = read_row(self.store, row.id)
            if not (ours and fresh and (fresh.attempt, fresh.phase) == (row.attempt, row.phase)):
                raise Postponed("another job is seeing to it", 1.0)
            try:
                yield
            except TerminalError as error:
                raise Postponed(str(error), RETRY_IN, "cannot_steer") from None

    def _probe_running(self, subjects: Sequence[Subject], now: float) -> dict[str, ProbeResult]:
        store, rules, rows = self.store, self.rules(), [subject.row for subject in subjects]
        captures = self.capture(rows)
        recalled = zip(watches.recall(store, rows, "seen"), watches.recall(store, rows, "released"), strict=True)
        results, remembered = {}, []
        for (row, policy), capture, (stored, released) in zip(subjects, captures, recalled, strict=True):
            before = msgspec.json.decode(stored or b"{}", type=ScreenHistory)
            found = update_probe(capture, before, now, policy, rules, float(released or 0))
            if capture.ending and row.suspended:
                found.probe.status, found.probe.stall_reason = (
                    "unknown",
                    f"it has {capture.ending}; resume it to settle it",
                )
            if found.probe.screen and found.probe.status != "stall" and found.history.stalled_at:
                clear_alarm(store, "needs_input", row.id)
                found.history.stalled_at *= now < found.history.stalled_at + _LATE_NOTICE
            remembered.append((row, found.history))
            next_at = found.confirm_at or _next_tick(policy, now)
            results[row.id] = ProbeResult(found.probe, next_at, _events(row, capture, found, now))
        watches.remember(store, "seen", remembered)
        return results

    def _advance_compaction(
        self, row: Row, asked: Verdict
    ) -> tuple[Literal["ok", "failed", "interrupted"], str] | None:
        store, terminal, now = self.store, _terminal_of(row), self.store.now()
        assert terminal is not None
        dispatch = fleet_state.read_dispatches(store, [row.id]).get(row.id)
        compactions = dispatch.attempt.compactions if dispatch else 0
        [stored] = watches.recall(store, [row], "compaction")
        progress = msgspec.json.decode(stored, type=CompactionProgress) if stored else None
        if progress is None or progress.asked_at != asked.at:
            progress = CompactionProgress(asked_at=asked.at, compactions=compactions)
        if store.settings.restart_commands is not None and asked.reason == "context_full":
            # The summary may be a trigger's note, and an agent runs the commands that it is told to.
            asked = msgspec.structs.replace(asked, summary="its context had to be compacted")
        keyboard = self.keyboard(row, terminal)
        compaction = Compaction(
            keyboard, terminal, progress, lambda: watches.remember(store, "compaction", [(row, progress)])
        )
        try:
            if detail := compaction.advance(asked, compactions, now):
                return "ok", detail
        except InputBlocked as blocked:
            return "interrupted", f"the compaction was withdrawn: {blocked}"
        except TerminalError as error:
            log.warning("the compaction of %s waits: %s", row.id, error)
        patience = store.settings.rulebook.policy(row.task, row.declared).compact_timeout
        if now > asked.at + patience:
            return "failed", f"it gave no proof of compaction within {format_duration(patience)}"
        return None


def _events(row: Row, capture: Capture, found: ProbeUpdate, now: float) -> list[Event]:
    if capture.ending and not row.suspended:
        kind, detail = f"dispatch.{capture.ending}", found.probe.evidence
    elif found.active:
        kind, detail = Kind.ACTIVITY, None
    else:
        return []
    # Passive, since output is no promise of more.
    said = Event(event_id=uuid4().hex, ts=now, kind=kind, detail=detail, passive=True)
    said.dispatch_id, said.attempt = row.id, row.attempt
    return [said]


def _next_tick(policy: Policy, now: float) -> float:
    """Probes that fall due on the same tick share a job, and so a call."""
    period = probe_period(policy)
    return math.floor(now / period + 1.25) * period


def _terminal_of(row: Row) -> Terminal | None:
    agent = known_agents().get(msgspec.json.decode(row.target or "{}", type=Target).agent or "")
    return agent.terminal if agent else None


@lru_cache(maxsize=1)
def _recent_rules(paths: tuple[str, ...], _age: float) -> Rules:
    return load_rules(paths)
