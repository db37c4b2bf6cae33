"""One trip through a task's tracer, and the identity of each message that it publishes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from roundsman.node import outages
from roundsman.node.context import NodeContext
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.task.attempt import RunningAttempt
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.messages import MessageIdentity


@dataclass
class _Origin:
    """What next steps are sent on behalf of: the task itself, or the chord that it has completed."""

    origin: str
    unasked_chord: str | None = None
    repeating: bool = False
    sent: dict[object, int] = field(default_factory=dict)
    """By task id. A canvas may well hold one frozen signature twice."""


@dataclass(eq=False)
class Trace:
    """A live attempt, or the replay of an outcome."""

    task: Any
    request: dict[str, Any]
    context: NodeContext
    delivery: Delivery
    ask_ledger: Callable[[str], bool]
    attempt: RunningAttempt | None = None
    replay: Callable[[], object] | None = None
    revived: bool = False
    entered: bool = False
    decided: bool = False
    """The outcome is final, so whoever tells of it tells the same."""
    returned: bool = False
    """The body raised nothing, so any failure from here on is one of the telling."""
    commit_is_due: bool = False
    """The body has returned, and its commit waits to be made together with the storing of its result."""
    completed: bool = False
    """That has been done, and the ledger has settled the dispatch."""
    handed_on: bool = False
    stored: bool = False
    backend_failed: bool = False
    raised: str = ""
    """What its body raised, or stored as its failure, in one line."""
    stored_failure: bool = False
    """The last state that its body stored for itself was FAILURE."""
    sent_to: set[str] = field(default_factory=set)
    """The queues to which its body has sent tasks."""
    _pid: int = field(default_factory=os.getpid)
    _sender: _Origin = field(default_factory=lambda: _Origin(""))

    @property
    def steered(self) -> bool:
        return self.attempt is None or self.attempt.steered

    @property
    def is_here(self) -> bool:
        """False in a child that the task has forked, where Celery is left to itself."""
        return self._pid == os.getpid()

    def confirm(self, step: str) -> bool:
        """A replay that cannot ask raises, and is tried again. A live attempt goes on."""
        if self.replay:
            return self.ask_ledger(step)
        with Guard("storing"):
            return self.ask_ledger(step)
        return True

    def decide(self, *, failed: bool) -> None:
        """From here on, a replay of the outcome would publish the same messages, and the ledger runs each once."""
        self.decided, delivery = True, self.delivery
        # A task succeeds once at most. It may fail again after an operator's requeue, and its errbacks then run again.
        self._sender = _Origin(f"{delivery.id} {delivery.use} {delivery.leg} {delivery.attempt if failed else 0}")
        for name in ("callbacks", "errbacks"):
            if signatures := self.request.get(name):
                seed = self._sender.origin if delivery.use else f"{delivery.id} {delivery.mark}"
                with Guard("publishing"):
                    _fix_ids(signatures, f"{seed} {name}")

    def persist(self, step: Callable[[], Any], before_each_repeat: Callable[[], None] = lambda: None) -> Any:
        """Take a step of the telling, through an outage of the broker or the result backend."""

        def meanwhile() -> None:
            if self.attempt:
                self.attempt.stand_by()
            before_each_repeat()

        return outages.outlast(step, meanwhile) if self.steered else step()

    @contextmanager
    def counting(self, group: str, *, repeating: bool) -> Iterator[None]:
        """Whatever is published as a member is counted is its chord's body."""
        own, self._sender = self._sender, _Origin(f"{self._sender.origin} {group}", group, repeating)
        try:
            yield
        finally:
            self._sender = own

    def identify_next_leg(self, retries: object) -> MessageIdentity:
        return MessageIdentity.within(self.delivery.use, self.delivery.attempt, self.delivery.leg + 1, retries)

    def identify_next_step(self, task_id: object, retries: object) -> MessageIdentity:
        sender = self._sender
        if not self.delivery.use:
            # Release 1 began this dispatch, and may have sent this step already, under this mark.
            origin = self.request.get("group") if self.request.get("chord") else self.delivery.mark
            return MessageIdentity(uuid5(NAMESPACE_OID, f"{origin}").hex)
        if group := sender.unasked_chord:
            sender.unasked_chord = None
            with suppress(LedgerAway):
                ask = self.context.ledger.call
                sender.origin = ask(
                    claims.chord_origin, self.delivery, group, sender.origin, repeating=sender.repeating
                )
        sender.sent[task_id] = sender.sent.get(task_id, 0) + 1
        return MessageIdentity.following(f"{sender.origin} {task_id} {sender.sent[task_id]}", retries)


def _fix_ids(signatures: Any, seed: str) -> None:
    """Celery would give a callback a new id each time it is published, and a replay's could not be told for a copy."""
    for index, signature in enumerate(signatures if isinstance(signatures, list | tuple) else [signatures]):
        if not isinstance(signature, dict):
            continue
        if not signature.get("subtask_type"):
            signature.setdefault("options", {}).setdefault("task_id", str(uuid5(NAMESPACE_OID, f"{seed} {index}")))
            continue
        for part in ("tasks", "header", "body"):
            _fix_ids(signature.get("kwargs", {}).get(part), f"{seed} {index} {part}")
