"""What every job works with: the current settings, the store, and the runtimes."""

import logging
import time
from functools import cache
from typing import Any, cast

import msgspec

from roundsman.core.rules.policy import Policy
from roundsman.errors import SettingsError, Unreachable
from roundsman.node.context import host_name
from roundsman.runtimes.base import Runtime
from roundsman.runtimes.celery import CeleryRuntime
from roundsman.runtimes.registry import RUNTIMES
from roundsman.settings import Settings, config_path, load_settings
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row
from roundsman.store.supervisor import presence
from roundsman.supervisor.app import host_queue, jobs_queue
from roundsman.supervisor.policies import Policies

_LOOK_EVERY = 0.5
_FIXED = ("redis_url", "broker_url", "namespace", "celery")
"""Changing these takes a restart."""

log = logging.getLogger(__name__)


class Context:
    def __init__(self, app: Any) -> None:
        self.app = app
        self.host = host_name()
        self.store = Store(app.settings)
        self.policies = Policies(app.settings)
        self.trouble: str | None = None
        """Why the settings file, as it is now, cannot be used."""
        self._runtimes = {name: runtime(self.store, app) for name, runtime in RUNTIMES.items()}
        self.celery = cast(CeleryRuntime, self._runtimes["celery"])
        self._version = _version_of_file()
        self._looked = time.monotonic()

    def settings(self) -> Settings:
        """As they are now. A file that has turned bad leaves the last good settings in force."""
        if time.monotonic() - self._looked > _LOOK_EVERY:
            self._looked = time.monotonic()
            if (version := _version_of_file()) != self._version:
                self._version = version
                self._reload()
        return self.store.settings

    def runtime(self, row: Row) -> Runtime:
        return self._runtimes[row.runtime]

    def policy(self, row: Row) -> Policy:
        self.settings()
        policy = self.policies.for_task(row.task, row.declared)
        # A node that only observes has no fence up, whatever we would like.
        return msgspec.structs.replace(policy, mode="observe") if row.observed and policy.mode == "recover" else policy

    def is_elsewhere(self, row: Row) -> bool:
        return self.runtime(row).bound_to_host and row.host not in (None, self.host)

    def served_hosts(self) -> set[str]:
        """Those on which a worker of ours takes jobs from the host's own queue."""
        return presence.hosts_of(self.store, "host") | presence.hosts_of(self.store, "jobs")

    def queue_of_host(self, host: str) -> str:
        if host not in self.served_hosts():
            raise Unreachable(unserved(host))
        return host_queue(self.settings(), host)

    def queue_for(self, row: Row) -> str:
        """Where a job about this dispatch must go."""
        bound = self.runtime(row).bound_to_host and row.host in self.served_hosts()
        return host_queue(self.settings(), row.host or "") if bound else jobs_queue(self.settings())

    def send(self, name: str, queue: str, **arguments: object) -> None:
        """A job whose answer nobody waits for."""
        self.app.send_task(f"roundsman.{name}", kwargs=arguments, queue=queue, ignore_result=True)

    def _reload(self) -> None:
        try:
            fresh = load_settings()
        except SettingsError as error:
            self.trouble = str(error)
            log.error("the settings stay as they were: %s", error)
            return
        self.trouble = None
        fresh = msgspec.structs.replace(fresh, **{name: getattr(self.store.settings, name) for name in _FIXED})
        self.store.settings, self.policies = fresh, Policies(fresh)
        log.info("the settings have changed")


def unserved(host: str) -> str:
    return f"nothing of Roundsman's runs on {host}; start `roundsman node` or `roundsman up --only host` there"


@cache
def context_of(app: Any) -> Context:
    return Context(app)


def _version_of_file() -> tuple[int, int, int] | None:
    try:
        stat = path.stat() if (path := config_path()) else None
    except OSError:
        return None
    return stat and (stat.st_mtime_ns, stat.st_size, stat.st_ino)
