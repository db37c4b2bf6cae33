"""The alarm about a slot that a fenced attempt keeps, in a pool that cannot stop it."""

import time
from collections.abc import Iterable

from roundsman.node.sidecar.local_attempts import LocalAttempt
from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm

HELD_AFTER = 1.0


class HeldSlots:
    def __init__(self, store: Store, node: Node) -> None:
        self._store, self._name, self._pool = store, node.name, node.pool
        self._held: set[LocalAttempt] = set()

    def report(self, attempts: Iterable[LocalAttempt]) -> None:
        now = time.monotonic()
        held = {each for each in attempts if each.shared and each.killed and now - (each.fenced_at or now) > HELD_AFTER}
        if newly_held := held - self._held:
            delivery = newly_held.pop().contents.delivery
            message = (
                f"a slot of {self._name} is held by attempt {delivery.attempt} of {delivery.id}, which is fenced, "
                f"but which the {self._pool} pool cannot stop; restart the node to free it, or use the prefork pool"
            )
            raise_alarm(self._store, "slot_held", self._name, message, delivery.id)
        elif self._held and not held:
            self.clear()
        self._held = held

    def clear(self) -> None:
        clear_alarm(self._store, "slot_held", self._name)
