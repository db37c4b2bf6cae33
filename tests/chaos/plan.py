"""What a seed stands for: the work that is sent, and the faults that befall the fleet meanwhile."""

import random
from dataclasses import dataclass, field
from itertools import count

BUDGET = 2
HEARTBEAT_TIMEOUT = 4
INACTIVITY_TIMEOUT = 4
QUEUE_TIMEOUT = 40
"""Longer than the visibility timeout, so that the broker has its chance first."""
ALWAYS = 99
NODES = {"node1": "prefork", "node2": "prefork", "node3": "prefork", "node4": "threads"}
SUPERVISOR = {"beat1": "beat", "beat2": "beat", "jobs": "jobs", "reducer1": "reducer", "reducer2": "reducer"}

_BEHAVIOURS = {"quick": 62, "busy": 9, "quiet": 4, "retries": 3, "raises": 2, "hangs": 8, "loops": 6, "dies": 6}
_NODE_FAULTS = (
    *("kill", "kill worker", "kill main", "kill sidecar", "restart"),
    *("freeze", "freeze, sidecar wakes last", "freeze worker", "freeze and kill", "cut off", "redeliver"),
)


@dataclass
class Dispatch:
    id: str
    task: str
    """`rerunnable`, `late` or `once`: how it consents to run again, if it does."""
    behaviour: str
    seconds: float
    times: int = 0
    """On how many of its runs it misbehaves."""
    spawns: bool = False
    after: list[str] = field(default_factory=list)
    """The step before it in a chain, or the header of its chord."""
    in_header: bool = False

    @property
    def script(self):
        return {"behaviour": self.behaviour, "seconds": self.seconds, "times": self.times, "spawns": self.spawns}


@dataclass
class Canvas:
    at: float
    stages: list[list[Dispatch]]
    """They run one after another. A stage of several is the header of a chord."""


@dataclass
class Fault:
    at: float
    target: str
    kind: str
    seconds: float


@dataclass
class Plan:
    canvases: list[Canvas]
    faults: list[Fault]
    nodes: dict[str, str]
    supervisor: dict[str, str]

    @property
    def dispatches(self):
        return {each.id: each for canvas in self.canvases for stage in canvas.stages for each in stage}


def at_random(seed, dispatches, seconds):
    dice = random.Random(seed)
    return Plan(list(_canvases(dice, dispatches, seconds)), list(_faults(dice, seconds)), NODES, SUPERVISOR)


def waking_node():
    """Chains whose first steps are frozen, run again elsewhere, and then woken: only the fence stands in their way."""
    canvases = []
    for number in range(6):
        first = Dispatch(f"first{number}", "rerunnable", "quiet", 6)
        canvases.append(Canvas(1, [[first], [Dispatch(f"next{number}", "rerunnable", "quick", 0, after=[first.id])]]))
    # The first fault only sees to it that the work goes to the node that the second strikes.
    faults = [Fault(0, "node2", "freeze", 3), Fault(4, "node1", "freeze, sidecar wakes last", 4 * HEARTBEAT_TIMEOUT)]
    parts = {part: part for part in SUPERVISOR.values()}
    return Plan(canvases, faults, {"node1": "prefork", "node2": "prefork"}, parts)


def _canvases(dice, total, seconds):
    ids, left = (f"d{number:04}" for number in count(1)), total
    while left:
        chord = [dice.randint(2, 5), 1]
        shape = dice.choice([[1], [1], [1], [1] * dice.randint(2, 4), chord, [1, *chord, 1]])
        shape = shape if sum(shape) <= left else [1]
        stages = []
        for width in shape:
            after = [each.id for each in stages[-1]] if stages else []
            stages.append([_dispatch(dice, next(ids), after, width > 1) for _ in range(width)])
        yield Canvas(seconds * (total - left) / total, stages)
        left -= sum(shape)


def _dispatch(dice, dispatch_id, after, in_header):
    behaviour = dice.choices(list(_BEHAVIOURS), list(_BEHAVIOURS.values()))[0]
    task = dice.choices(["rerunnable", "late", "once"], [5, 4, 1])[0]
    seconds = dice.uniform(2, 1.8 * INACTIVITY_TIMEOUT) if behaviour in ("busy", "quiet") else dice.uniform(0, 0.3)
    times = dice.choices([1, BUDGET, ALWAYS], [7, 2, 1])[0] if behaviour in ("hangs", "loops", "dies") else 0
    spawns = behaviour in ("busy", "hangs", "dies") and dice.random() < 0.3
    return Dispatch(dispatch_id, task, behaviour, round(seconds, 2), times, spawns, after, in_header)


def _faults(dice, seconds):
    """Dealt like cards, so that even a short run meets most kinds. Faults overlap, but not on one target."""
    kinds = [(list(NODES), kind) for kind in _NODE_FAULTS]
    for part in ("beat", "jobs", "reducer"):
        targets = [name for name in SUPERVISOR if SUPERVISOR[name] == part]
        kinds += [(targets, "kill"), (targets, dice.choice(["freeze", "freeze", "restart"]))]
    kinds += [([server], kind) for server in ("ledger", "broker") for kind in ("kill", "freeze")]
    deck, free_at, at = [], {}, 0.0
    while (at := at + dice.uniform(0.5, 4)) < seconds:
        deck = deck or dice.sample(kinds, len(kinds))
        targets, kind = deck.pop()
        target = min(dice.sample(targets, len(targets)), key=lambda name: max(at, free_at.get(name, 0)))
        lasts = dice.uniform(0.2, HEARTBEAT_TIMEOUT * (2.5 if target in NODES else 1.5))
        begins = max(at, free_at.get(target, 0))
        free_at[target] = begins + lasts + 4
        yield Fault(round(begins, 2), target, kind, round(lasts, 2))
