"""Random canvases, written as Python source. `Limits` keeps out what plain Celery itself leaves to a race."""

from dataclasses import dataclass, replace
from itertools import count

from tests.differential.older_celery import EXPIRED_MEMBERS_STAY_UNACKNOWLEDGED, LATER_GROUPS_RESIZE_A_CHORD

SUCCEEDING = ["", "", "", "", "", "sleeps=0.03", "retries=1", "retries=2", "autoretries=1", "autoretries=2"]
NOT_SUCCEEDING = [
    "ends='raise'",
    "ends='raise'",
    "ends='raise', retries=1",
    "retries=9",
    "autoretries=9",
    "ends='ignore'",
    "ends='reject'",
    "ends='requeue once'",
]
IN_TIME = ["countdown=0.05", "countdown=0.2", "eta=in_seconds(0.1)", "eta=in_seconds(-60)", "expires=3600"]
TOO_LATE = ["expires=-1", "countdown=0.2, expires=0.1"]
ODD_IDS = [
    "'x' * 240 + '{}'",
    "'x' * 2000 + '{}'",
    "'tâche-任务-🙂-{}'",
    "' an id with spaces {} '",
    "'a:b|{{c}}*\"{}'",
]
ODD_HEADERS = [
    "headers={'trace': {'spans': [1, {'tags': [None, 1.5, 'é']}], 'empty': {}}}",
    "headers={'roundsman': 'a value of the user'}",
    "headers={'roundsman': {'attempt': 7}}",
    "headers={'roundsman': 3}",
    "kwargsrepr='x' * 5000",
    "shadow='another name'",
]
BEYOND_MSGPACK = [r"argsrepr='caf\udce9.txt'", "headers={'trace': 2**70}", "headers={'trace': [{'span': -(2**64)}]}"]


@dataclass(frozen=True)
class Limits:
    depth: int = 3
    """How many levels of canvas may yet be nested."""
    failures: bool = True
    """Whether a task may end in anything but success."""
    failures_in_groups: bool = True
    """A failed chord leaves its members' results in Redis, where a second run would count them."""
    ignored_results: bool = True
    explicit_ids: bool = True
    expiry: bool = True
    """An expired id is revoked on the worker that saw it, and on no other."""
    ends_in_canvas: bool = True
    """Whether a chain's last step, or a chord's body, may be more than a task."""
    replacement_depth: int = 2


class Canvases:
    """Writes the canvases of one case. Every task gets a label, `CASE.N`, by which its runs are told apart."""

    def __init__(self, random, case):
        self.random = random
        self._labels = (f"{case}.{number}" for number in count(1))
        # A message carries the options of the steps after it, so one that msgpack cannot encode rules it out for all.
        msgpack = self.chance(0.4)
        self._serializers = ["json", "pickle", *["msgpack"] * 2 * msgpack]
        self._headers = ODD_HEADERS if msgpack else ODD_HEADERS + BEYOND_MSGPACK

    def chance(self, probability):
        return self.random.random() < probability

    def label(self):
        return next(self._labels)

    def odd_id(self):
        return self.random.choice(ODD_IDS).format(self.label())

    def any(self, limits):
        shapes = [self.task, self.chain, self.chain, self.group, self.chord] if limits.depth else [self.task]
        return self.random.choice(shapes)(limits)

    def task(self, limits):
        label = self.label()
        name = self.random.choice(["early", "late"])
        arguments = ", ".join(filter(None, [repr(name), repr(label), self._behaviour(limits)]))
        options = ", ".join(self._options(limits))
        return self._linked(f"task({arguments})" + (f".set({options})" if options else ""), limits)

    def chain(self, limits):
        steps = []
        for part in [self._part] * self.random.randint(1, 2) + [self._last_part]:
            write = self.task if _only_tasks_may_follow("".join(steps)) else part
            steps.append(write(_inside(limits)))
        return self._linked(f"chain({', '.join(steps)})", limits)

    def group(self, limits):
        return self._linked(f"group({self._members(limits)})", limits)

    def chord(self, limits):
        return self._linked(f"chord({self._members(limits)}, {self._last_part(_inside(limits))})", limits)

    def chain_of_tasks(self, limits):
        return self.chain(replace(limits, depth=1))

    def _part(self, limits):
        return self.any(limits) if self.chance(0.35) else self.task(limits)

    def _last_part(self, limits):
        return self._part(limits) if limits.ends_in_canvas else self.task(limits)

    def _several(self, write, limits, fewest):
        return ", ".join(write(_inside(limits)) for _ in range(self.random.randint(fewest, 3)))

    def _members(self, limits):
        """Any group may become a chord's header. Celery joins a nested header from the stored results, and miscounts it
        when a part fails, so its tasks all succeed and store their results."""
        if limits.depth > 1 and self.chance(0.4):
            nested = replace(limits, failures=False, ignored_results=False)
            return f"[{self._several(self._part, replace(nested, ends_in_canvas=not LATER_GROUPS_RESIZE_A_CHORD), 2)}]"
        expiry = limits.expiry and not EXPIRED_MEMBERS_STAY_UNACKNOWLEDGED
        limits = replace(limits, failures=limits.failures and limits.failures_in_groups, expiry=expiry)
        return f"[{self._several(self._flat_member, limits, 1)}]"

    def _flat_member(self, limits):
        return self.chain_of_tasks(limits) if limits.depth and self.chance(0.2) else self.task(limits)

    def _behaviour(self, limits):
        if limits.replacement_depth and self.chance(0.1):
            inner = replace(limits, depth=1, explicit_ids=False, expiry=False)
            return f"replaced_by={self.any(replace(inner, replacement_depth=limits.replacement_depth - 1))}"
        return self.random.choice(NOT_SUCCEEDING if limits.failures and self.chance(0.15) else SUCCEEDING)

    def _options(self, limits):
        if limits.failures and limits.expiry and self.chance(0.04):
            yield self.random.choice(TOO_LATE)
        elif self.chance(0.1):
            yield self.random.choice(IN_TIME)
        if limits.ignored_results and self.chance(0.06):
            yield "ignore_result=True"
        if limits.explicit_ids and self.chance(0.08):
            yield f"task_id={self.odd_id()}"
        if self.chance(0.06):
            yield self.random.choice(self._headers)
        if self.chance(0.15):
            yield f"serializer={self.random.choice(self._serializers)!r}"
        if self.chance(0.08):
            yield f"compression={self.random.choice(['zlib', 'bzip2', 'lzma'])!r}"
        if self.chance(0.05):
            yield "immutable=True"

    def _linked(self, source, limits):
        if self.chance(0.08):
            callback = self.task(replace(limits, explicit_ids=False, expiry=False, replacement_depth=0))
            source = f"link({source}, {callback})"
        if self.chance(0.15 if limits.failures else 0.03):
            # Celery calls the first kind in the process that failed, and sends the second as a task.
            errback = self.random.choice(["task('errback', {!r})", "task('early', {!r}).set(immutable=True)"])
            source = f"link_error({source}, {errback.format(self.label())})"
        return source


def _only_tasks_may_follow(steps):
    """Takes the source of a chain's first steps. Two groups in a row are a chord whose body is a group. Celery runs a
    canvas after such a chord once for each member of that group, and the runs of a chord in it share one counter."""
    groups, chords = steps.count("group("), steps.count("chord(")
    return groups > 0 and groups + chords > 1


def _inside(limits):
    return replace(limits, depth=max(limits.depth - 1, 0))
