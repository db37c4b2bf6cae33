"""The supervisor's own Celery app. It shares the fleet's broker, and nothing else."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
from celery import Celery
from celery.app.registry import TaskRegistry
from celery.loaders.app import AppLoader

from roundsman.settings import Settings
from roundsman.store import urls
from roundsman.store.connection import sentinel_master
from roundsman.store.keys import is_cluster
from roundsman.store.nodes.heartbeats import KEY_OPTIONS

_BACKENDS = {
    "redis": "roundsman.supervisor.backend:RedisBackend",
    "rediss": "roundsman.supervisor.backend:RedisBackend",
    "sentinel": "roundsman.supervisor.backend:SentinelBackend",
    "cluster": "roundsman.supervisor.backend:ClusterBackend",
}


def jobs_queue(settings: Settings) -> str:
    """Recoveries and triggers."""
    return settings.namespace


def rounds_queue(settings: Settings) -> str:
    """Routine probes and checks, apart, so that a slow one never delays a recovery."""
    return f"{settings.namespace}.rounds"


def host_queue(settings: Settings, host: str) -> str:
    return f"{settings.namespace}.host.{host}"


class _Loader(AppLoader):  # type: ignore[misc]
    override_backends = _BACKENDS

    def read_configuration(self, env: str = "") -> None:
        """`CELERY_CONFIG_MODULE` names the fleet's settings, not ours."""


class _Registry(TaskRegistry):  # type: ignore[misc]
    """Celery adds a `shared_task` to every app, so those that `before_requeue` imports could be run by a message."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        super().__init__()
        self._settings = settings

    def __setitem__(self, name: str, task: Any) -> None:
        if name.startswith(("roundsman.", "celery.")) or self._settings().restart_commands is None:
            super().__setitem__(name, task)


class App(Celery):  # type: ignore[misc]
    """Settings are read when it is first used. The fleet's `CELERY_*` variables do not apply to it."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        registry = _Registry(lambda: self.settings)
        super().__init__("roundsman", loader=_Loader, tasks=registry, set_as_current=False, fixups=[])
        self._read_settings = settings
        self.add_defaults(lambda: _configuration(self.settings))

    @cached_property
    def settings(self) -> Settings:
        return self._read_settings()

    def with_transport(self, options: dict[str, Any]) -> "App":
        """An app like this one that names the broker's keys as a node does, whatever our own settings say."""
        ours = self.settings.celery.get("broker_transport_options", {})
        kept = {name: value for name, value in ours.items() if name not in KEY_OPTIONS}
        # Without a confirmation, a message that RabbitMQ never got could not be told from one that was purged.
        celery = self.settings.celery | {"broker_transport_options": {"confirm_publish": True} | kept | options}
        return App(lambda: msgspec.structs.replace(self.settings, celery=celery))

    @property
    def broker_url(self) -> str:
        return _celery_url(self.settings, self.settings.broker_url)

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.broker_url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.broker_url, **options)

    @property
    def backend_cls(self) -> str:
        return _celery_url(self.settings, self.settings.celery.get("result_backend"))

    @backend_cls.setter
    def backend_cls(self, _unused: object) -> None:
        pass


def _configuration(settings: Settings) -> dict[str, Any]:
    master = {"master_name": name} if (name := sentinel_master(settings)) else {}
    # With the fleet's own keys, our worker would redeliver the fleet's messages by our visibility timeout.
    own_keys = {f"{name}_key": f"{settings.namespace}:{name}" for name in ("unacked", "unacked_index", "unacked_mutex")}
    given = dict(settings.celery)
    transport = {"socket_timeout": 10, "socket_connect_timeout": 3} | master | given.pop("broker_transport_options", {})
    sentinels = {key: value for key, value in transport.items() if key in ("master_name", "sentinel_kwargs")}
    broker = _celery_url(settings, settings.broker_url)
    configuration = {
        "broker_url": broker,
        # To kombu, the refusal of a Redis that has become a replica is an error of the channel.
        "broker_channel_error_retry": broker.startswith(("redis", "sentinel")),
        "broker_transport_options": transport | own_keys | {"visibility_timeout": 300},
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_pool_limit": 32,
        "result_backend_transport_options": sentinels,
        "result_expires": 3600,
        "task_default_queue": jobs_queue(settings),
        "task_acks_late": True,
        "worker_prefetch_multiplier": 32,
        "worker_send_task_events": True,
        "worker_hijack_root_logger": False,
        "worker_redirect_stdouts": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        # A broadcast that is meant for the fleet, such as `add_consumer` or `shutdown`, must not reach us.
        "worker_enable_remote_control": False,
        "beat_scheduler": "roundsman.supervisor.scheduler:Scheduler",
        **given,
    }
    _add_sentinel_tls(configuration, settings.broker_url or settings.redis_url, "broker", "broker_use_ssl")
    backend = given.get("result_backend") or settings.redis_url
    _add_sentinel_tls(configuration, backend, "result_backend", "redis_backend_use_ssl")
    return configuration


def _add_sentinel_tls(configuration: dict[str, Any], url: str, role: str, use_ssl: str) -> None:
    """Celery takes the master's TLS from one setting, and the sentinels' from another."""
    if url.startswith("sentinel://") and (tls := urls.sentinel_tls(url)):
        transport = configuration[f"{role}_transport_options"]
        configuration[f"{role}_transport_options"] = transport | {"sentinel_kwargs": urls.for_sentinels(tls, transport)}
        configuration.setdefault(use_ssl, tls)


def _celery_url(settings: Settings, given: str | None) -> str:
    url = given or settings.redis_url
    if is_cluster(url):
        # Celery takes what stands before the first plus sign for the backend's name, and hands it the rest.
        return f"cluster+{url}"
    if url == settings.redis_url and not url.startswith("sentinel://"):
        return urls.for_celery(url)
    if url.startswith("unix://"):
        return "redis+socket://" + url.removeprefix("unix://").replace("db=", "virtual_host=")
    if url.startswith("rediss://") and "ssl_cert_reqs" not in url:
        return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    return ";".join(part.partition("?")[0] for part in url.split(";")) if url.startswith("sentinel://") else url
