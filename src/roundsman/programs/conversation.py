"""One `run_agent` call within one attempt: turn after turn, until the agent answers or nothing more can be done."""

import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial

import msgspec
from dateutil.tz import gettz, tzlocal

from roundsman.agents.asking import Denials, what_it_asks
from roundsman.agents.base import Ending, Happening, HeadlessAgent, Turn
from roundsman.agents.endings import how_it_ended
from roundsman.agents.reports import Report
from roundsman.core.events.records import Kind, Metrics
from roundsman.core.events.redaction import redact
from roundsman.core.views.wording import printable_line
from roundsman.errors import AgentError
from roundsman.node.context import host_name
from roundsman.programs import resume_prompts
from roundsman.programs.exchanges import Exit, run_exchange
from roundsman.programs.json_lines import LONGEST_LINE
from roundsman.programs.reporting import ProgramReporter
from roundsman.programs.saved_state import SavedCall
from roundsman.programs.transcript import LONGEST_MESSAGE, LastCall, Transcript

log = logging.getLogger("roundsman")

PAUSES = (1.0, 5.0, 20.0)
"""Before each resumption of a CLI that crashed, or that gave up on its provider after retries of its own."""
PAUSES_AT_A_LIMIT = (300.0, 600.0, 1200.0, 2400.0, *[3 * 3600.0] * 8)
"""Before each new try at a usage limit that names no reset. Together they outlast a daily quota."""
PAUSES_RESET_AFTER = 600.0
"""A turn that ran this long starts the pauses anew."""
WAIT_FOR_ORDERS = 600.0

_MOST_STEPS = 50
_MOST_UNFINISHED = 20
_NEVER_FORGOTTEN = ("loop", "fresh session")
"""Troubles that may follow every long turn, and would then never end the call."""
_LONGEST_LAST_WORDS = 2000


class Conversation:
    def __init__(
        self,
        agent: HeadlessAgent,
        prompt: str,
        args: list[str],
        program_reporter: ProgramReporter,
        saved: SavedCall,
        background_timeout: float,
        reply: str | None = None,
    ) -> None:
        """With a `reply`, the saved state has a session that knows the rest of `prompt` already."""
        self._agent, self._prompt, self._args = agent, prompt, args
        self._program_reporter, self._reporter = program_reporter, program_reporter.reporter
        self._saved, self._state = saved, saved.state
        self._troubles: Counter[str] = Counter()
        self._background_timeout, self._reply = background_timeout, reply
        self._transcript, self._denials = self._reporter.part(Transcript), Denials()
        self._last_said: object = None
        self._resume_failed = False
        """The latest turn was to resume a session, and the model said nothing in it."""

    def finish(self) -> None:
        """Leaves the answer in the saved state, or raises `AgentError`."""
        self._reporter.pin()
        self._reporter.offer_compaction()
        # From here on silence counts, also that of a CLI which never says a word.
        self._program_reporter.emit(Kind.ACTIVITY)
        self._transcript.note(f"{self._agent.name} in {self._program_reporter.cwd} on {host_name()}")
        outcome = "failed"
        try:
            said = self._first_prompt()
            while ending := self._take_turn(said):
                said = self._after(ending)
            outcome = "ok"
        except AgentError as error:
            self._transcript.note(str(error))
            raise
        finally:
            self._leave_session(outcome)

    def _first_prompt(self) -> str:
        state, verdict = self._state, self._reporter.last_verdict
        if not state.session_id:
            return self._prompt
        if self._reply and not state.attempt:
            return self._reply
        reason = verdict.reason if verdict and state.attempt == self._reporter.attempt - 1 else None
        state.loop_requeues += reason == "loop"
        why = resume_prompts.explain(verdict)
        if state.host != host_name():
            return self._start_afresh(f"It ran on another machine. {why}")
        if reason == "context_full" or (reason == "loop" and (state.compacting or state.loop_requeues > 1)):
            return self._start_afresh(why)
        return self._resume(why)

    def _resume(self, why: str) -> str:
        return resume_prompts.resume_prompt(why, self._prompt, self._state) if self._state.session_id else self._prompt

    def _start_afresh(self, why: str) -> str:
        self._leave_session("interrupted")
        state = self._state
        state.session_id, state.session_usage, state.loop_requeues = None, {}, 0
        state.knows_task = state.compacting = False
        return resume_prompts.hand_off_prompt(why, self._prompt, state)

    def _leave_session(self, outcome: str) -> None:
        if self._program_reporter.session_id:
            self._program_reporter.emit("session.stopped", outcome=outcome)
            self._program_reporter.session_id = None

    def _take_turn(self, said: str) -> Ending | None:
        state, began = self._state, time.monotonic()
        state.attempt = self._reporter.attempt
        # The write also tells a superseded attempt that it is one, before it starts anything in the workspace.
        self._saved.save()
        self._transcript.prompt(said)
        turn = self._agent.turn(said, self._args, state.session_id)
        turn.env |= {
            name: value for name, value in self._agent.default_env.items() if name not in self._program_reporter.env
        }
        self._resume_failed = state.session_id is not None
        take, interrupt = partial(self._take, turn), self._agent.interrupt_signal
        try:
            end = run_exchange(self._program_reporter, turn, take, interrupt, self._background_timeout)
        except OSError as error:
            raise self._error(Ending("missing", error.strerror or "")) from None
        self._take(turn, turn.close())
        self._count_usage(turn)
        if ending := self._ending_of(turn, end):
            state.last_words = turn.text[-_LONGEST_LAST_WORDS:] or state.last_words
        else:
            state.answer, state.unfinished = turn.text, _unfinished(turn, end)
            state.asked = what_it_asks(turn.text, self._denials)
            if turn.text != self._last_said:
                self._transcript.take([Happening("said", turn.text)])
            if state.unfinished:
                log.warning("%s answered, and left work unfinished: %s", self._agent.name, "; ".join(state.unfinished))
        self._saved.save()
        self._keep_for_a_reply()
        if time.monotonic() > began + PAUSES_RESET_AFTER:
            self._troubles = Counter({name: self._troubles[name] for name in _NEVER_FORGOTTEN})
        return ending

    def _ending_of(self, turn: Turn, end: Exit) -> Ending | None:
        if not turn.over and end.lines.overlong:
            return Ending("failed", f"it printed a line of over {LONGEST_LINE >> 20} MiB, and no result")
        zone = gettz(self._program_reporter.env.get("TZ")) or tzlocal()
        ending = how_it_ended(turn, end.status, end.stderr, time.time(), zone, end.lines.garbled)
        if ending and end.interrupted and ending.trouble != "usage_limit":
            return Ending("loop", "it was interrupted to be compacted")
        if ending and ending.trouble == "context_full" and self._troubles["unanswered"] and self._resume_failed:
            # Its context had room a moment ago, and nothing has been added.
            return Ending("hook", "it stopped before it had asked its model anything")
        if ending and ending.trouble == "failed" and self._resume_failed and not turn.session_id:
            # It started with the same arguments before, so it is the session that it cannot load.
            return ending._replace(trouble="no_session")
        return ending

    def _take(self, turn: Turn, reports: Iterable[Report]) -> None:
        state, reports = self._state, list(reports)
        before = (state.session_id, state.knows_task, state.steps_done)
        own_words = [each.content for each in turn.happenings if each.kind == "said" and not each.subagent]
        self._last_said = own_words[-1] if own_words else self._last_said
        self._transcript.take(turn.happenings)
        if turn.session_id and turn.session_id != self._program_reporter.session_id:
            state.session_id, state.host = turn.session_id, host_name()
            self._program_reporter.session_id = turn.session_id
            self._program_reporter.emit("session.started")
            self._keep_for_a_reply()
        for report in reports:
            self._denials.note(report)
            if "call" in report:
                state.knows_task, self._resume_failed = True, False
            if report["kind"] == "dispatch.progressed":
                self._reporter.progress(report["name"], None)
                state.steps_done = list(dict.fromkeys([*state.steps_done, report["name"]]))[-_MOST_STEPS:]
            self._pass_on(report)
        if before != (state.session_id, state.knows_task, state.steps_done):
            self._saved.save()

    def _keep_for_a_reply(self) -> None:
        if session_id := self._state.session_id:
            call = LastCall(
                format=1,
                agent=self._agent.name,
                cwd=str(self._program_reporter.cwd),
                args=self._args,
                watch=self._program_reporter.watches,
                session_id=session_id,
                session_usage=self._state.session_usage,
                task=self._prompt,
                answer=(self._state.answer or self._state.last_words)[-LONGEST_MESSAGE:],
            )
            self._transcript.keep(call)

    def _pass_on(self, report: Report) -> None:
        if report.get("passive"):
            self._program_reporter.alive()
            return
        if "metrics" in report:
            report["metrics"] = metrics = msgspec.convert(report["metrics"], Metrics)
            if metrics.cost_usd:
                self._state.cost_usd = (self._state.cost_usd or 0.0) + metrics.cost_usd
        self._program_reporter.emit(**report)

    def _count_usage(self, turn: Turn) -> None:
        state = self._state
        for name, count in turn.usage.items():
            counted = state.session_usage.get(name, 0) if turn.usage_is_cumulative else 0
            state.usage[name] = state.usage.get(name, 0) + max(0, count - counted)
            state.session_usage[name] = count

    def _after(self, ending: Ending) -> str:
        """Deal with what ended a turn, and return the words that begin the next."""
        words = printable_line(redact(ending.words[:4000]))[:400]
        self._troubles[ending.trouble] += 1
        times = self._troubles[ending.trouble]
        if ending.trouble == "usage_limit":
            self._program_reporter.emit(
                Kind.USAGE_LIMIT, resets_at=ending.resets_at, account=self._agent.name, detail=words
            )
        elif ending.trouble == "context_full":
            self._program_reporter.emit(Kind.CONTEXT_FULL, detail=words)

        said = None
        match ending.trouble if self._reporter.steered else None:
            case "no_session" if self._state.session_id and times == 1:
                said = self._start_afresh("Its conversation could not be loaded.")
            case "rejected":
                said = self._after_rejection(words, times)
            case "unanswered" if times == 1:
                said = self._resume("You stopped without an answer.")
            case "usage_limit" if ending.resets_at or times <= len(PAUSES_AT_A_LIMIT):
                self._wait_out_limit(ending.resets_at, times)
                said = self._resume("A usage limit interrupted the work.")
            case "crashed" | "unavailable" if times <= len(PAUSES):
                self._program_reporter.rest(PAUSES[times - 1])
                said = self._resume(f"The work was interrupted: {words}")
            case "context_full":
                self._program_reporter.rest(WAIT_FOR_ORDERS, until_compaction=True)
                said = self._compact_as_asked()
            case "loop" if self._program_reporter.compaction:
                self._troubles["loop"] -= 1
                said = self._compact_as_asked()
            case "loop" if times == 1:
                said = self._compact_after_own_stop()
        if said is None:
            raise self._error(ending._replace(words=words))
        return said

    def _after_rejection(self, words: str, times: int) -> str | None:
        """The provider refuses a request as invalid. If it refuses the resumed conversation too, it always will."""
        if self._resume_failed and not self._troubles["fresh session"]:
            self._troubles["fresh session"] += 1
            return self._start_afresh(f"The model's provider refuses its conversation: {words}")
        if self._state.knows_task and not self._resume_failed and times <= len(PAUSES):
            return self._resume(f"The work was interrupted: {words}")
        return None

    def _wait_out_limit(self, resets_at: float | None, times: int) -> None:
        if resets_at:
            self._troubles["usage_limit"] = 0
            self._reporter.await_reset(resets_at)
            self._reporter.emit(Kind.ACTIVITY)
        else:
            self._program_reporter.rest(PAUSES_AT_A_LIMIT[times - 1])
            self._program_reporter.emit(Kind.ACTIVITY)

    def _compact_as_asked(self) -> str | None:
        if not (verdict := self._program_reporter.compaction):
            return None
        if self._compact():
            return self._resume(f"{resume_prompts.explain(verdict)} Your history has been compacted.")
        # The supervisor answers a failed compaction with a requeue, which ends this wait.
        self._program_reporter.rest(WAIT_FOR_ORDERS)
        return None

    def _compact_after_own_stop(self) -> str:
        """For a CLI whose own loop detector was quicker than ours."""
        why = "The work was stopped because it was going in circles. Try a different approach, or say what blocks you."
        self._program_reporter.emit(Kind.COMPACTION_STARTED)
        return self._resume(why) if self._compact() else self._start_afresh(why)

    def _compact(self) -> bool:
        self._state.compacting = True
        self._saved.save()
        failure = self._compaction_failure()
        self._state.compacting = failure is not None
        self._saved.save()
        self._reporter.obey()
        self._reporter.compacted(failure, self._program_reporter.session_id)
        return failure is None

    def _compaction_failure(self) -> str | None:
        def take_costs(reports: Iterable[Report]) -> None:
            for report in reports:
                if report["kind"] == Kind.COST:
                    self._pass_on(report)

        if not self._state.session_id:
            return f"{self._agent.name} had not yet begun a session"
        try:
            with tempfile.TemporaryDirectory(prefix="roundsman-", ignore_cleanup_errors=True) as scratch:
                compaction = self._agent.compaction(
                    self._state.session_id, self._args, self._program_reporter.env, scratch
                )
                end = run_exchange(self._program_reporter, compaction, take_costs)
                while compaction.again():
                    end = run_exchange(self._program_reporter, compaction, take_costs)
                if compaction.proven():
                    return None
        except (OSError, ValueError) as error:
            return f"it could not be set up: {redact(str(error)):.200}"
        log.warning("%s did not compact; it exited with status %s", self._agent.name, end.status)
        return f"{self._agent.name} gave no proof of one"

    def _error(self, ending: Ending) -> AgentError:
        cause, fix = {
            "missing": (f"cannot be started on {host_name()}", f"npm install -g {self._agent.package}, or check PATH"),
            "logged_out": (f"is not logged in on {host_name()}", self._agent.login),
            "usage_limit": ("hit a usage limit", "wait for the reset, or use another account"),
            "context_full": ("ran out of context", "give it a smaller task"),
            "loop": ("went in circles", "reword the task"),
            "unavailable": ("could not reach its model", "try again later"),
            "hook": ("was stopped by one of its hooks", "see the hooks in its settings"),
        }.get(
            ending.trouble, ("failed", f"run it by hand in {self._program_reporter.cwd} on {host_name()} to see more")
        )
        message = f"{self._agent.name} {cause} ({ending.words.rstrip('.')}); {fix}"
        reason = "failed" if ending.trouble in ("rejected", "unanswered") else ending.trouble
        return AgentError(message, reason, self._state.session_id, ending.resets_at)


def _unfinished(turn: Turn, end: Exit) -> list[str]:
    """What the CLI knew of, or else what a command of the agent had left behind, as with `nohup`."""
    return (turn.unfinished() or [f"process {redact(name)}" for name in end.survivors])[:_MOST_UNFINISHED]
