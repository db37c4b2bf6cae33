"""The policy of each task on a node: its own settings, ranked with the supervisor's."""

from typing import Any, NamedTuple

import msgspec

from roundsman.core.rules.policy import Declared, Options, Policy, Rulebook
from roundsman.errors import SettingsError
from roundsman.settings import Settings
from roundsman.settings.validation import check_options

SLOWEST_PACE = 5.0
_SAFE_TO_RERUN = ("celery.accumulate", "celery.chord_unlock", "celery.backend_cleanup")


class TaskPolicy(NamedTuple):
    policy: Policy
    declared: str | None


class TaskPolicies:
    def __init__(self, tasks: dict[str, Any], settings: Settings, keywords: Options) -> None:
        """`keywords` are those of `install` that are options of a policy."""
        self._settings, self._keywords = settings, keywords
        self._declared = {name: self._declare(name, getattr(task, "roundsman", None)) for name, task in tasks.items()}
        self._rules = Rulebook()
        self.supervised: set[str] = set()
        """The tasks that were not off when the worker started. The others are left wholly as they were."""
        self._rulebook: bytes | None = None
        self.follow(b"")

    def follow(self, rulebook: bytes) -> None:
        """Take in the supervisor's `[defaults]` and `[tasks]`."""
        if rulebook == self._rulebook:
            return
        try:
            rules = msgspec.json.decode(rulebook, type=Rulebook) if rulebook else Rulebook()
            self.by_task = {name: _rank(rules, name, own) for name, own in self._declared.items()}
        except (msgspec.DecodeError, ValueError):
            return  # Written by a later release, with values that this one cannot read.
        self._rulebook, self._rules = rulebook, rules
        self.pace = min([SLOWEST_PACE, *(_pace(policies.policy) for policies in self.by_task.values())])
        """Seconds between heartbeats: several must fit in the shortest timeout of any task."""

    def of(self, name: str, own_options: object = None) -> TaskPolicy:
        """Also of a task that was not among those given."""
        return self.by_task.get(name) or _rank(self._rules, name, self._declare(name, own_options))

    def _declare(self, name: str, own_options: object) -> Declared:
        site = {option: value for option, value in self._settings.defaults.items() if option not in self._keywords}
        return Declared(site, self._keywords | self._settings.rulebook.matching(name), _checked(name, own_options))


def _rank(rules: Rulebook, name: str, own: Declared) -> TaskPolicy:
    return TaskPolicy(rules.policy(name, own), msgspec.json.encode(own).decode() if own != Declared() else None)


def _checked(name: str, options: object) -> Options:
    if options is None:
        return {"rerun": True} if name in _SAFE_TO_RERUN else {}
    if not isinstance(options, dict):
        raise SettingsError(f'the roundsman option of task {name} must be a dict, such as {{"mode": "off"}}')
    return check_options(options, f"the roundsman option of task {name}")


def _pace(policy: Policy) -> float:
    timeouts = (policy.heartbeat_timeout, policy.inactivity_timeout, policy.progress_timeout)
    return max(0.05, min(timeout for timeout in timeouts if timeout) / 5)
