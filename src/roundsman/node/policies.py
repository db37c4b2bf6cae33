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
        site = {name: value for name, value in settings.defaults.items() if name not in keywords}
        self._declared = {
            name: Declared(site, keywords | settings.rulebook.matching(name), _own_options(task))
            for name, task in tasks.items()
        }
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
            self.by_task = {
                name: TaskPolicy(
                    rules.policy(name, own), msgspec.json.encode(own).decode() if own != Declared() else None
                )
                for name, own in self._declared.items()
            }
        except (msgspec.DecodeError, ValueError):
            return  # Written by a later release, with values that this one cannot read.
        self._rulebook = rulebook
        self.pace = min([SLOWEST_PACE, *(_pace(policies.policy) for policies in self.by_task.values())])
        """Seconds between heartbeats: several must fit in the shortest timeout of any task."""


def _own_options(task: Any) -> Options:
    options = getattr(task, "roundsman", None)
    if options is None:
        return {"rerun": True} if task.name in _SAFE_TO_RERUN else {}
    if not isinstance(options, dict):
        raise SettingsError(f'the roundsman option of task {task.name} must be a dict, such as {{"mode": "off"}}')
    return check_options(options, f"the roundsman option of task {task.name}")


def _pace(policy: Policy) -> float:
    timeouts = (policy.heartbeat_timeout, policy.inactivity_timeout, policy.progress_timeout)
    return max(0.05, min(timeout for timeout in timeouts if timeout) / 5)
