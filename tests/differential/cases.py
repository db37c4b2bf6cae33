"""A case is a short program that builds canvases and sends them, in one of the ways that users do."""

from dataclasses import dataclass, replace
from random import Random

from tests.differential.canvases import Canvases, Limits
from tests.differential.older_celery import CHORDS_SHARE_A_COUNTER

WAIT = "# once all that has ended"
"""The line that divides a program into rounds."""

REPEATED = Limits(depth=2, failures_in_groups=False)
SUCCEEDS = Limits(depth=0, failures=False, ignored_results=False, explicit_ids=False)


@dataclass(frozen=True)
class Case:
    number: int
    habit: str
    source: str

    @property
    def rounds(self):
        return self.source.split(WAIT)


def generate(seed, number):
    """A case depends on its seed and number, and on no other case, so that it can be run without the others."""
    random = Random(f"{seed} {number}")
    [habit] = random.choices(list(HABITS), list(HABITS.values()))
    return Case(number, habit.__name__.replace("_", " "), "\n".join(habit(Canvases(random, number))))


def sent_once(write):
    yield f"canvas = {write.any(Limits())}"
    yield from _maybe_frozen(write, "canvas", 0.2)
    yield from _sends(write, ["order"])


def sent_again_after_it_ended(write):
    yield f"canvas = {write.random.choice([write.any, write.chord])(REPEATED)}"
    yield from _maybe_frozen(write, "canvas", 0.6)
    first, second = _orders(write, 2)
    yield from _sends(write, [first])
    yield WAIT
    yield from _sends(write, [second])


def sent_several_times_at_once(write):
    """Runs of one frozen chord would share a counter, so a chord here is flat and is not frozen."""
    limits = replace(REPEATED, depth=1)
    chord = write.chain if CHORDS_SHARE_A_COUNTER else write.chord
    shape = write.random.choice([write.task, write.chain, write.chain, write.group, chord])
    yield f"canvas = {shape(limits)}"
    if shape != write.chord:
        yield from _maybe_frozen(write, "canvas", 0.4)
    yield from _sends(write, _orders(write, write.random.randint(2, 4)))
    if write.chance(0.3):
        yield WAIT
        yield from _sends(write, _orders(write, 2))


def signature_shared_by_chains(write):
    """The steps before it succeed: their failure would be stored under its id, in a race with its own result."""
    yield f"shared = {write.task(replace(REPEATED, depth=0))}"
    yield from _maybe_frozen(write, "shared", 0.7)
    for order in _orders(write, write.random.randint(2, 3)):
        after = f" | {write.task(SUCCEEDS)}" if write.chance(0.4) else ""
        yield f"send({write.task(SUCCEEDS)} | shared{after}, {order!r})"


def callback_shared_by_tasks(write):
    yield f"shared = {write.task(replace(REPEATED, depth=0))}"
    yield from _maybe_frozen(write, "shared", 0.7)
    as_errback = write.chance(0.3)
    if as_errback:
        yield "shared.set(immutable=True)"
    for order in _orders(write, write.random.randint(2, 4)):
        if as_errback:
            yield f"send(link_error(task('early', {write.label()!r}, ends='raise'), shared), {order!r})"
        else:
            yield f"send(link({write.task(SUCCEEDS)}, shared), {order!r})"


def one_id_for_several_tasks(write):
    """They all succeed in the end, so the id's last state does not depend on their order."""
    yield f"task_id = {write.odd_id() if write.chance(0.3) else repr('id-' + write.label())}"
    for index, order in enumerate(_orders(write, write.random.randint(2, 4))):
        if index == 2 and write.chance(0.5):
            yield WAIT
        if index == 0 or write.chance(0.5):
            yield f"signature = {write.task(SUCCEEDS)}"
        yield f"send(signature, {order!r}, task_id=task_id)"


HABITS = {
    sent_once: 8,
    sent_again_after_it_ended: 3,
    sent_several_times_at_once: 4,
    signature_shared_by_chains: 1.5,
    callback_shared_by_tasks: 1.5,
    one_id_for_several_tasks: 2,
}
"""With their weights."""


def _maybe_frozen(write, name, probability):
    if write.chance(probability):
        yield f"watch({name}.freeze())"


def _orders(write, count):
    """The first argument of each send. With equal ones, the messages may differ in nothing."""
    return ["order"] * count if write.chance(0.35) else [f"order {number + 1}" for number in range(count)]


def _sends(write, orders):
    if write.chance(0.25):
        yield f"send(task('sender', {write.label()!r}, canvas=canvas, orders={orders!r}))"
    else:
        yield from (f"send(canvas, {order!r})" for order in orders)
