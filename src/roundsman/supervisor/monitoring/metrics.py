"""Prometheus metrics. Each describes the whole namespace, and every label's values are words of our own."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import get_args

import redis
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roundsman.core.events.records import Reason
from roundsman.core.state.changes import Change
from roundsman.core.state.lifecycle import STATES, TERMINAL
from roundsman.errors import Unreachable
from roundsman.node.faults import Seam
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.log import rejected
from roundsman.store.log.changes import ChangeReader
from roundsman.store.nodes import faults, heartbeats
from roundsman.store.supervisor import gates, notices
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.store.supervisor.status import SupervisorStatus, overdue, read_status
from roundsman.supervisor.monitoring.notices.targets import targets_of
from roundsman.supervisor.monitoring.watchdog.processes import STOPPED

LONGEST_READ = 2.0
"""A scrape reads new changes for so long at most, and leaves the rest to the next."""
MOST_VALUES = 50
"""Of one label. Ours are fewer, but anyone who can reach Redis can write to the stream."""
_ACTIONS = ("compact_and_resume", "requeue", "fail", "park", "suspend", "resume", "stop", "cancel")


class FleetCollector(Collector):
    """Nothing is read between scrapes. Counters of changes start at zero with this process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = ChangeReader(store, None, "metrics")
        self._lock = threading.Lock()
        self._verdicts = Counter(dict.fromkeys(get_args(Reason), 0))
        self._observed = self._verdicts.copy()
        self._recoveries = Counter(dict.fromkeys(_ACTIONS, 0))
        self._ended: Counter[str] = Counter({state: 0 for state in STATES if state in TERMINAL})
        self._alarms = 0

    def collect(self) -> list[Metric]:
        metrics: list[Metric] = []
        with self._lock, suppress(redis.RedisError, Unreachable):
            status = read_status(self._store)
            metrics = [*self._of_supervisor(status), *self._of_fleet(status.now), *self._counted()]
        return [_gauge("redis_up", "Whether Redis answered this scrape.", bool(metrics)), *metrics]

    def _of_supervisor(self, status: SupervisorStatus) -> Iterator[Metric]:
        store, heard = self._store, status.listening
        running = {part: status.runs(part) for part in STOPPED}
        yield _gauge("part_up", "Whether this part of the supervisor is at work anywhere.", running, "part")
        yield _gauge("listening", "Whether verdicts can be reached.", heard.gap_since is None)
        yield _gauge("paused", "Whether an operator has paused supervision.", heard.paused)
        yield _gauge("brake_on", "Whether the brake holds recoveries back.", gates.brake_is_on(store))
        yield _gauge("reducer_lag_seconds", "Age of the oldest event that is not folded.", status.lag)
        late = {duty: overdue(store, duty, status.now) for duty in ("probe", "check")}
        yield _gauge("overdue_seconds", "How long the oldest due probe or check has waited for beat.", late, "duty")
        counts = rejected.read_counts(store)
        unused = {cause: getattr(counts, cause) for cause in counts.__struct_fields__}
        yield _counter("events_unused", "Events that the reducer could not use.", unused, "cause")
        yield _counter("notices", "Tries to send a notice.", notices.outcomes(store), "outcome")
        waiting = notices.waiting(store, [target.key for target in targets_of(store.settings.notices)])
        yield _gauge("notices_waiting", "Notices that are yet to be sent.", sum(waiting))

    def _of_fleet(self, now: float) -> Iterator[Metric]:
        store = self._store
        states = {str(state): count for state, count in fleet_state.count_by_state(store).items()}
        yield _gauge("dispatches", "Dispatches on record.", states, "state")
        yield _gauge("sessions", "Agent sessions on record.", fleet_state.count_sessions(store))
        heard = [node for node in heartbeats.read_nodes(store).values() if node.heard(now)]
        draining = sum(node.draining for node in heard)
        by_status = {"up": len(heard) - draining, "draining": draining}
        yield _gauge("nodes", "Nodes with a fresh heartbeat.", by_status, "status")
        yield _gauge("slots", "Slots of those nodes.", sum(node.slots for node in heard))
        yield _gauge("slots_busy", "Slots that run a supervised task.", sum(node.busy for node in heard))
        counts = faults.read_counts(store)
        copies = {"recover": counts.dropped, "observe": counts.would_drop}
        yield _counter("copies_dropped", "Messages that were dropped as copies, or would have been.", copies, "mode")
        yield _counter("no_room", "Tasks that ran unsupervised, since Redis was nearly full.", counts.no_room)
        by_seam = dict.fromkeys(get_args(Seam), 0) | counts.faults
        yield _counter("node_faults", "Faults of Roundsman's on nodes.", by_seam, "seam")
        by_code: Counter[str] = Counter()
        for alarm in open_alarms(store):
            _count(by_code, alarm.code)
        yield _gauge("alarms_open", "Alarms that are open.", by_code, "code")

    def _counted(self) -> Iterator[Metric]:
        deadline = time.monotonic() + LONGEST_READ
        for change in self._changes.read(timeout=0):
            if time.monotonic() > deadline:
                break
            self._take_in(change)
        yield _counter("verdicts", "Verdicts, apart from those of observe mode.", self._verdicts, "reason")
        yield _counter("observed_verdicts", "Verdicts in observe mode.", self._observed, "reason")
        yield _counter("recoveries", "Recoveries and triggers that were carried out.", self._recoveries, "action")
        yield _counter("attempts_ended", "Attempts that ended.", self._ended, "state")
        yield _counter("alarms", "Alarms that were raised.", self._alarms)

    def _take_in(self, change: Change) -> None:
        if change.kind == "verdict":
            _count(self._observed if change.observed else self._verdicts, change.reason)
        elif change.kind == "recovery" and change.done and change.action in _ACTIONS:
            _count(self._recoveries, change.action)
        elif change.kind == "state" and change.state in TERMINAL:
            _count(self._ended, change.state)
        elif change.kind == "alarm" and not change.cleared:
            self._alarms += 1


def _count(counts: Counter[str], value: str | None) -> None:
    counts[value if value and (value in counts or len(counts) < MOST_VALUES) else "other"] += 1


def _gauge(name: str, text: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    return _family(GaugeMetricFamily, name, text, values, label)


def _counter(name: str, text: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    return _family(CounterMetricFamily, name, text, values, label)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    values: float | Mapping[str, float],
    label: str,
) -> Metric:
    if not isinstance(values, Mapping):
        return kind(f"roundsman_{name}", text, float(values))
    family = kind(f"roundsman_{name}", text, labels=[label])
    for value, amount in values.items():
        family.add_metric([value], float(amount))
    return family
