"""Holds the evidence against the promises. It imports nothing of Roundsman's, and takes only its alarms on trust."""

from collections import defaultdict

from tests.chaos.plan import BUDGET, QUEUE_TIMEOUT

ONE_ANSWER = "every waiter got exactly one answer"
NOT_TWICE = "no step ran twice"
IN_BUDGET = "no budget was passed"
UNHARMED = "no undisturbed healthy task was stopped"
RIGHTLY = "nothing failed without cause"
PROMISES = (ONE_ANSWER, NOT_TWICE, IN_BUDGET, UNHARMED, RIGHTLY)

CONFLICT = "ran twice out of the ledger's reach, with an alarm"
UNSEEN = "began out of the ledger's reach, died there, and was delivered again"
EXCEPTIONS = (CONFLICT, UNSEEN)
"""To the promise that no step runs twice. There is none to the promise of an answer."""

_HARMLESS = ("redeliver", "kill sidecar")
"""Whatever else befalls a node disturbs its work. Nothing that befalls Redis or the supervisor does."""
_DEADLY = ("kill", "kill worker", "kill main", "freeze and kill", "restart", "exited by itself")
_SLACK = 2.0
_SHY = 7.0
"""A node that has missed the ledger leaves it alone for five seconds, and then has to report what it is running."""


class Checker:
    def __init__(self, dispatches, records, blows, conflicts):
        """`conflicts` holds the ids that a conflict alarm has named."""
        self._dispatches, self._records, self._blows, self._conflicts = dispatches, records, blows, conflicts
        self.breaches, self.exceptions = defaultdict(list), defaultdict(set)

    def unanswered(self):
        return [each for each in self._dispatches if not self._records[each].answers and self.has_waiter(each)]

    def check(self):
        for dispatch in self._dispatches.values():
            record = self._records[dispatch.id]
            for promise, breaches in (
                (ONE_ANSWER, self._answered_once),
                (NOT_TWICE, self._ran_once),
                (IN_BUDGET, self._kept_budget),
                (UNHARMED, self._left_alone),
                (RIGHTLY, self._ended_rightly),
            ):
                self.breaches[promise] += [f"{dispatch.id} {breach}" for breach in breaches(dispatch, record)]
        return self

    def _answered_once(self, dispatch, record):
        returned = [f"{dispatch.id}.{run.number}" for run in record.runs if run.finished]
        if not record.answers:
            if self.has_waiter(dispatch.id):
                yield "had no answer"
        elif len(set(record.answers)) > 1:
            yield from self._unless_conflict(dispatch, f"was answered {record.answers}")
        elif record.answers[0].status == "SUCCESS" and record.answers[0].value not in returned:
            yield f"was answered {record.answers[0].value}, which no run of it returned"
        if record.errbacks > 1:
            yield from self._unless_conflict(dispatch, f"had its errback called {record.errbacks} times")

    def _ran_once(self, dispatch, record):
        """It may be tried again as a later attempt, if it consents; but never started anew, or from a stale result."""
        answers = [{answer.value for answer in self._records[each].answers} for each in dispatch.after]
        for index, run in enumerate(record.runs):
            given = run.given if isinstance(run.given, list) else [run.given] * bool(dispatch.after)
            if len(given) != len(answers):
                yield f"ran on {run.given}, after {dispatch.after}"
            for step, value, stored in zip(dispatch.after, given, answers, strict=False):
                if stored and stored != {value}:
                    yield from self._unless_unseen(
                        dispatch, step, value, f"ran on {value}, but {step} answered {stored}"
                    )
            for earlier in record.runs[:index]:
                if earlier.leg != run.leg or (earlier.attempt < run.attempt and dispatch.task != "once"):
                    continue
                if self._died_unseen(dispatch, earlier):
                    # The broker brought it back, as it would have with no supervisor.
                    self.exceptions[UNSEEN].add(dispatch.id)
                else:
                    yield from self._unless_conflict(dispatch, f"ran as attempt {earlier.attempt} and {run.attempt}")

    def _kept_budget(self, dispatch, record):
        """What a shutdown hands back is free, and so is a task's own retry."""
        attempts = {run.attempt for run in record.runs}
        free = {run.attempt for run in record.runs if self._befell(run.node, *self._span(record, run), ["restart"])}
        if len(attempts - free) > 1 + BUDGET:
            yield f"ran as attempts {sorted(attempts)}, of which {sorted(free)} were free"

    def _left_alone(self, dispatch, record):
        for run in record.runs:
            if run.number <= dispatch.times or self._is_twin(dispatch, record, run):
                continue
            if not run.finished and not self._befell(run.node, run.started, run.started + dispatch.seconds + _SLACK):
                yield f"was stopped in run {run.number}"
            later = [other for other in record.runs if other.number > run.number]
            again = any(other.leg == run.leg and other.attempt > run.attempt for other in later)
            if again and not self._befell(run.node, *self._span(record, run)):
                breach = f"was run again after run {run.number}"
                yield from self._unless_conflict(dispatch, breach) if self._was_held_up(record, run) else [breach]

    def _ended_rightly(self, dispatch, record):
        failure = next((answer for answer in record.answers if answer.status != "SUCCESS"), None)
        if failure is None or any(self._failed(each) for each in self._before(dispatch)):
            return
        if failure.value == "ValueError" and dispatch.behaviour == "raises":
            return
        if "queue_timeout" in failure.text:
            if not self._waited_too_long(dispatch, record, failure):
                yield f"failed without having waited that long: {failure.text}"
            if any(run.started > failure.at + _SLACK for run in record.runs):
                yield from self._unless_conflict(dispatch, "was run after its queue_timeout had failed it")
            return
        # With the ledger away, Celery reports a dead process as it would with no supervisor.
        if failure.value == "WorkerLostError" and any(self._out_of_reach(record, run) for run in record.runs):
            return
        # An attempt may be lost between its claim and its first note, so each blow to a node that held it counts.
        end = max((run.finished or run.started + dispatch.seconds for run in record.runs), default=0.0)
        blows = {id(blow) for node, at in record.receipts for blow in self._befell(node, at, max(at, end) + 4 * _SLACK)}
        misdeeds = sum(run.number <= dispatch.times for run in record.runs)
        if failure.value != "DispatchFailed" or misdeeds + len(blows) <= (0 if dispatch.task == "once" else BUDGET):
            yield f"failed after {misdeeds} misdeeds and {len(blows)} faults: {failure.value} {failure.text}"

    def _unless_unseen(self, dispatch, step, value, breach):
        """A run that died unseen may have handed on its result first. The broker then brought that step back."""
        runs = [run for run in self._records[step].runs if value == f"{step}.{run.number}"]
        if any(self._died_unseen(self._dispatches[step], run) for run in runs):
            self.exceptions[UNSEEN].add(step)
        else:
            yield from self._unless_conflict(dispatch, breach)

    def _unless_conflict(self, dispatch, breach):
        """The fence holds only for a node that can reach the ledger. What gets past it must raise an alarm."""
        for suspect in (dispatch.id, *self._before(dispatch)):
            record = self._records[suspect]
            if suspect in self._conflicts and any(self._out_of_reach(record, run) for run in record.runs):
                self.exceptions[CONFLICT].add(dispatch.id)
                return
        yield breach

    def has_waiter(self, dispatch_id):
        """After a failed step Celery sends no header of a chord, and gives the failure to the chord's body alone."""
        dispatch = self._dispatches[dispatch_id]
        return bool(self._records[dispatch_id].pushed) or not (
            dispatch.in_header and any(map(self._failed, dispatch.after))
        )

    def _waited_too_long(self, dispatch, record, failure):
        """For the whole of its queue_timeout it had been sent, and no run that the ledger could know of had begun."""
        began = failure.at - QUEUE_TIMEOUT
        seen = [
            run for run in record.runs if run.started <= failure.at + _SLACK and not self._died_unseen(dispatch, run)
        ]
        done = any(
            run.finished and run.leg == max(record.pushed) and not self._befell(run.node, *self._span(record, run))
            for run in seen
        )
        return 0 < record.sent_at <= began + _SLACK and not done and all(run.started < began + _SLACK for run in seen)

    def _died_unseen(self, dispatch, run):
        """From its start until it died, there was no time at which the ledger was sure to hear of it."""
        deaths = [blow.began for blow in self._befell(run.node, run.started, float("inf"), _DEADLY)]
        if dispatch.behaviour == "dies" and run.number <= dispatch.times:
            deaths.append(run.started)
        unheard_until = self._unheard_until(run.node, run.started)
        return run.attempt == 1 and unheard_until > run.started and any(at < unheard_until for at in deaths)

    def _unheard_until(self, node, moment):
        for blow in self._outages(node):
            if blow.began - _SLACK <= moment:
                moment = max(moment, blow.ended + _SHY)
        return moment

    def _is_twin(self, dispatch, record, run):
        """Of two copies that started out of the ledger's reach, it rightly stops one."""
        twins = [other for other in record.runs if (other.attempt, other.leg) == (run.attempt, run.leg)]
        return len(twins) > 1 and dispatch.id in self.exceptions[CONFLICT]

    def _was_held_up(self, record, run):
        """A fault befell its node while the message waited there, so it may have been superseded before it began."""
        received = [at for node, at in record.receipts if node == run.node and at <= run.started]
        return bool(received and self._befell(run.node, max(received), run.started))

    def _out_of_reach(self, record, run):
        began, ended = self._span(record, run)
        return any(blow.began <= ended and began <= blow.ended + _SHY for blow in self._outages(run.node))

    def _outages(self, node):
        return [
            blow for blow in self._blows if blow.target == "ledger" or (blow.target, blow.kind) == (node, "cut off")
        ]

    def _span(self, record, run):
        """For as long as what befalls its node can matter to a run."""
        later = [other.started for other in record.runs if other.number > run.number]
        if not run.finished:
            return run.started, min(later, default=float("inf"))
        ended = run.finished + _SLACK
        if any(other.leg > run.leg for other in record.runs):
            # Its body goes on until the broker has taken its retry, and only its node can tell the ledger of that.
            ended = max(ended, self._unheard_until(run.node, run.finished))
            for blow in self._blows:
                if blow.target == "broker" and blow.began <= ended:
                    ended = max(ended, blow.ended + _SLACK)
        return run.started, ended

    def _befell(self, node, began, ended, kinds=None):
        blows = [blow for blow in self._blows if blow.target == node and blow.began <= ended and began <= blow.ended]
        return [blow for blow in blows if (blow.kind in kinds if kinds else blow.kind not in _HARMLESS)]

    def _before(self, dispatch):
        return {step for each in dispatch.after for step in (each, *self._before(self._dispatches[each]))}

    def _failed(self, dispatch_id):
        return any(answer.status != "SUCCESS" for answer in self._records[dispatch_id].answers)
