"""Events that tell what became of a dispatch, as the ledger and the supervisor would write them."""

import time
from itertools import count

from roundsman.core.events.calls import describe_call
from roundsman.core.events.records import Event, Probe, Recovery, Verdict
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy

_numbers = count()


class Story(list):
    """Each step adds events and gives the story back. It begins `ago` seconds back, and `after` moves its time on."""

    def __init__(self, dispatch_id, task="agents.fix", *, ago=0.0, node="celery@worker-1", runtime="celery", **common):
        self.id, self.task, self.node, self.runtime, self.common = dispatch_id, task, node, runtime, common
        self.at, self.attempt, self.verdict = time.time() - ago, 1, None
        self.backdated = ago > 0

    def after(self, seconds):
        self.at += seconds
        return self

    def tell(self, kind, **fields):
        self.at += 0.00001
        heard = self.at if self.backdated else None
        envelope = {"event_id": f"s{next(_numbers):08}", "ts": self.at, "received_at": heard, "attempt": self.attempt}
        self.append(Event(kind=kind, dispatch_id=self.id, **envelope, **self.common | fields))
        return self

    def ledger(self, verb, **fields):
        return self.tell(f"dispatch.{verb}", ledger=True, task=self.task, runtime=self.runtime, **fields)

    def start(self, **fields):
        return self.ledger("spawned", node=self.node, **fields)

    def tool(self, name, given="", **fields):
        call = {"tool_name": name, "tool_use_id": f"call-{len(self)}", "call": describe_call(name, given), **fields}
        return self.tell("tool.started", **call).tell("tool.completed", **call)

    def stall(self, reason, screen, handle=None):
        probe = Probe(probed_at=self.at, status="stall", stall_reason=reason, evidence=screen, handle=handle)
        return self.tell("probe.changed", probe=probe)

    def judge(self, reason, action, summary, **fields):
        self.verdict = Verdict(reason=reason, action=action, at=self.at, summary=summary, **fields)
        return self.tell("check.verdict", verdict=self.verdict)

    def recover(self, action, detail, done=True, **fields):
        return self.tell("recovery", ledger=True, recovery=Recovery(action=action, done=done, detail=detail, **fields))

    def requeue(self, left=5):
        reason = self.verdict.reason
        self.recover("requeue", "requeued from its checkpoint", reason=reason, charged=True, requeues_left=left)
        self.ledger("cancelled", outcome=reason, detail=self.verdict.summary)
        self.attempt += 1
        return self.ledger("queued")

    def fail(self, max_requeues=2):
        reason, spent = self.verdict.reason, requeue_or_fail.RecoveryFacts(started=True, requeues=max_requeues)
        refused = requeue_or_fail.refusal(Policy(rerun=True, max_requeues=max_requeues), spent, reason)
        message = requeue_or_fail.failure_message(self.task, reason, self.verdict.summary, refused)
        return self.recover("fail", message, reason=reason).ledger("failed", outcome=reason, detail=message)


def failed_for_good(dispatch_id, task="agents.fix", **options):
    return Story(dispatch_id, task, **options).start().judge("inactivity", "fail", "no activity for 10m").fail()
