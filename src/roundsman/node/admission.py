"""A worker's main process asks the ledger about each message, before Celery makes anything of it."""

import logging
import re
import time
from collections.abc import Callable
from datetime import datetime
from itertools import count
from typing import Any
from weakref import WeakValueDictionary
from zlib import crc32

import msgspec

from roundsman.core import ladder
from roundsman.core.events import Recovery, Verdict
from roundsman.core.policy import Policy
from roundsman.node import celery_parts, outcomes
from roundsman.node.fence import Pass
from roundsman.node.reach import Away
from roundsman.node.requests import Admitted
from roundsman.node.site import Site
from roundsman.node.terms import Terms
from roundsman.store import claims, ledger
from roundsman.store.claims import Delivery, Ticket
from roundsman.store.connection import Store
from roundsman.store.keys import shard_of
from roundsman.store.messages import HEADER, LARGEST_MESSAGE, KeptMessage, Stamp, pack
from roundsman.store.nodes import Node, read_nodes
from roundsman.store.rows import read_row

LONGEST_ID = 255
_ASK_AGAIN = 0.2
_KEPT_PROPERTIES = ("correlation_id", "reply_to", "priority", "delivery_mode")
_BROKERS_HEADERS = ("compression", "redelivered", "x-death", "x-delivery-count")
# With quorum queues, RabbitMQ holds a task that has an eta, and delivers it from one of these exchanges.
_DELAYED = re.compile(r"celery_delayed_(?:delivery|\d+)$")
_DELAY_BITS = re.compile(r"^(?:[01]\.){28}")

log = logging.getLogger("roundsman")


class Admission:
    def __init__(self, app: Any, site: Site, node: Node, terms: Terms) -> None:
        self._site, self._node, self._terms = site, node, terms
        self._tokens = map(f"{node.token}.{{}}".format, count(1))
        self._queues: dict[tuple[str, str], str | None] = {}
        visibility = (app.conf.broker_transport_options or {}).get("visibility_timeout", 3600)
        self._remember = 2.0 * max(float(visibility), 1800.0)
        self.admitted: WeakValueDictionary[str, Admitted] = WeakValueDictionary()

    def receive(self, task: Any, consumer: Any, handle: Any, message: Any, *rest: Any) -> None:
        """Stands before Celery's own handler, whose further arguments are the body, `ack` and more."""
        admitted = self._describe(task, consumer, message)
        if admitted is None:
            handle(message, *rest)
            return
        self._node.received += 1

        def run() -> None:
            message.roundsman = self.admitted[admitted.delivery.token] = admitted
            handle(message, *rest)

        def refuse() -> None:
            log.info("Task %s[%s] is a copy of work that is owned or done; dropped", task.name, admitted.delivery.id)
            rest[1](log, consumer.connection_errors)

        self._decide(task, consumer, admitted, run, refuse, None)

    def _decide(
        self,
        task: Any,
        consumer: Any,
        admitted: Admitted,
        run: Callable[[], None],
        refuse: Callable[[], None],
        asking_since: float | None,
    ) -> None:
        delivery, given = admitted.delivery, admitted.given
        began = time.monotonic()
        delivery.waited = began - (asking_since or began)
        try:
            decision = self._site.reach.call(self._ask, task, admitted)
        except Away:
            # The time that Redis was away says nothing of an owner's silence.
            decision, began, asking_since = "wait" if given.resent else "run", 0.0, None
        if decision == "wait":
            self._later(consumer, task, consumer, admitted, run, refuse, asking_since or began or None)
        elif decision == "refuse":
            refuse()
        else:
            given.ticket.attempt, given.ticket.leg = delivery.attempt, delivery.leg
            run()

    def _later(self, consumer: Any, *arguments: Any) -> None:
        """Like a task with an `eta`, one that waits takes up no place in the prefetch."""
        qos = consumer.qos

        def again() -> None:
            qos.decrement_eventually()
            # After a reconnection the message is the broker's again.
            if consumer.qos is qos:
                self._decide(*arguments)

        qos.increment_eventually()
        consumer.timer.call_after(_ASK_AGAIN, again)

    def _ask(self, store: Store, task: Any, admitted: Admitted) -> str:
        delivery = admitted.delivery
        decision, attempt, leg = claims.receive(store, delivery, admitted.kept)
        if decision == "orphan":
            _take_over(store, delivery, self._terms.by_task[task.name].policy)
            decision, attempt, leg = claims.receive(store, delivery, admitted.kept)
        if decision not in ("run", "revived"):
            return "refuse" if decision == "refuse" else "wait"
        delivery.attempt, delivery.leg, delivery.fresh = attempt, leg, False
        admitted.given.revived = decision == "revived"
        if decision == "revived":
            outcomes.withdraw_failure(task, delivery.id)
        elif attempt > 1 and not delivery.observed and (state := _finished_unheard(store, task, delivery)):
            claims.leave(
                store, delivery, state, "an earlier attempt had finished while the ledger was out of its reach"
            )
            return "refuse"
        return "run"

    def register(self, token: str) -> None:
        """Tell the ledger of a delivery that began while it was away, or that it has forgotten."""
        if admitted := self.admitted.get(token):
            delivery = msgspec.structs.replace(admitted.delivery, stamped=True, fresh=False, waited=0.0)
            if self._site.reach.insist(claims.receive, delivery, admitted.kept)[0] in ("run", "revived"):
                self._site.reach.insist(claims.claim, delivery)

    def _describe(self, task: Any, consumer: Any, message: Any) -> Admitted | None:
        """None for a message that is not to be supervised."""
        terms, headers = self._terms.by_task[task.name], message.headers or {}
        dispatch_id, policy = headers.get("id"), terms.policy
        if policy.mode == "off" or not isinstance(dispatch_id, str):
            return None
        info, body = message.delivery_info or {}, message.body
        route = (info.get("exchange") or "", info.get("routing_key") or "")
        if _DELAYED.search(route[0]):
            route = (route[0], _DELAY_BITS.sub("", route[1]))
        if route not in self._queues:
            self._queues[route] = _queue_of(consumer, *route)
        if self._queues[route] == "":
            return None
        if len(dispatch_id) > LONGEST_ID or len(body) > LARGEST_MESSAGE:
            log.warning("Task %s[%.60s] runs unsupervised: its id or its message is too long", task.name, dispatch_id)
            return None
        # A message that cannot be decoded is Celery's to refuse, and this is where it finds out.
        message.payload  # noqa: B018
        body = body.encode(message.content_encoding or "utf-8") if isinstance(body, str) else bytes(body)

        redelivered = bool(info.get("redelivered") or headers.get("redelivered"))
        stamp = Stamp.read(headers.get(HEADER))
        # Redis and other virtual brokers keep one tag for all deliveries of a message. AMQP numbers them anew.
        tagged = stamp is not None or isinstance(message.delivery_tag, str)
        stamp = stamp or Stamp(message.delivery_tag if tagged else f"{crc32(body):x} {headers.get('retries')}")
        node, observed = self._node, policy.mode == "observe"
        ticket = Ticket(
            id=dispatch_id,
            token=next(self._tokens),
            attempt=stamp.attempt or 1,
            leg=stamp.leg,
            shard=shard_of(dispatch_id),
            task=task.name,
            node=node.token,
            node_name=node.name,
            host=node.host,
            keep=max(self._site.settings.retention.ended, self._remember),
            remember=self._remember,
            mark=stamp.mark,
            observed=observed,
        )
        delivery = Delivery(
            **msgspec.structs.asdict(ticket),
            seen=time.time(),
            probe_in=min(policy.heartbeat_timeout, policy.start_timeout, 600.0),
            patience=min(max(policy.heartbeat_timeout, 3 * node.pace), 3600.0),
            waited=0.0,
            stamped=bool(stamp.attempt),
            fresh=not tagged and not redelivered,
            policy=terms.declared,
            queue=self._queues[route],
            parent=headers.get("parent_id") if headers.get("parent_id") != dispatch_id else None,
            starts_in=_time_until(headers.get("eta")),
            late=bool(task.acks_late or getattr(task, "retry_on_worker_lost", False)),
            throttled=bool(task.rate_limit),
        )
        kept = b"" if observed else _keep(message, body, route, stamp)
        given = Pass(ticket, resent=not observed and (redelivered or stamp.attempt > 1))
        return Admitted(
            self._site,
            delivery,
            kept,
            given,
            lambda: not observed and self._terms.by_task[task.name].policy.mode == "recover",
        )


def _keep(message: Any, body: bytes, route: tuple[str, str], stamp: Stamp) -> bytes:
    headers = {name: value for name, value in message.headers.items() if name not in _BROKERS_HEADERS}
    headers[HEADER] = str(stamp)
    properties = {name: message.properties[name] for name in _KEPT_PROPERTIES if name in message.properties}
    return pack(KeptMessage(body, message.content_type, message.content_encoding, headers, properties, *route))


def _queue_of(consumer: Any, exchange: str, routing_key: str) -> str | None:
    """Empty for a broadcast, which every node is meant to run under one id."""
    if not exchange:
        return routing_key
    bound = list(celery_parts.consumed_queues(consumer))
    if _DELAYED.search(exchange):
        bound = [queue for queue in bound if queue.exchange.type == "topic"]
    else:
        bound = [queue for queue in bound if queue.exchange.name == exchange]
    if any(queue.exchange.type == "fanout" for queue in bound):
        return ""
    exact = [queue for queue in bound if queue.routing_key == routing_key] or bound
    return str(exact[0].alias or exact[0].name) if len(exact) == 1 else None


def _time_until(eta: object) -> float | None:
    try:
        return datetime.fromisoformat(str(eta)).timestamp() - time.time() if eta else None
    except (ValueError, OverflowError):
        return None


def _take_over(store: Store, delivery: Delivery, policy: Policy) -> None:
    """The broker has redelivered work whose owner is dead. That is a requeue like any other, supervisor or none."""
    row = read_row(store, delivery.id)
    if row is None or row.phase not in ("running", "finishing"):
        return
    owner = read_nodes(store, [row.node or ""]).get(row.node or "")
    standing = row.standing(free=bool(owner and owner.draining))
    refusal = None if row.phase == "finishing" else ladder.refusal(policy, standing, "lost")
    why = row.gone or f"no heartbeat came from {row.node_name}, and the broker delivered it again"
    ledger.owe(store, row, Verdict(reason="lost", action="fail" if refusal else "requeue", at=store.now(), summary=why))
    judged = read_row(store, delivery.id)
    if judged is None or (judged.attempt, judged.phase) != (row.attempt, row.phase):
        return
    if refusal:
        said = ladder.failure_message(row.task, "lost", why, refusal)
        ledger.end(store, judged, "failed", Recovery(action="fail", done=True, detail=said, reason="lost"))
    else:
        ledger.requeue(store, judged, ladder.plan_requeue(policy, standing, "lost", why, None), carrier=delivery.mark)


def _finished_unheard(store: Store, task: Any, delivery: Delivery) -> claims.Ending | None:
    row = read_row(store, delivery.id)
    return outcomes.stored_ending(task, delivery.id, row.first_seen) if row and not row.revived else None
