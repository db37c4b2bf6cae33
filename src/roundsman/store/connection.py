"""The one door to Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import SentinelManagedConnection, SentinelManagedSSLConnection

from roundsman.errors import RoundsmanError, SettingsError, Unreachable
from roundsman.settings import Settings
from roundsman.store import cluster, urls
from roundsman.store.failover import following_failover
from roundsman.store.keys import FORMAT, NAME_THE_CLUSTER, Keys, is_cluster
from roundsman.store.turns import Client

SOCKET_TIMEOUT = 5.0
"""A blocking read must ask for less than this."""


class NotAnswering(Unreachable):
    """Redis or the broker is away, as opposed to refusing us, so waiting may mend it."""


class Store:
    """A connection pool and the keys of one namespace. Replies are bytes.

    No command that may have run is ever retried for you.
    """

    def __init__(self, settings: Settings, *, timeout: float = SOCKET_TIMEOUT) -> None:
        self.settings = settings
        self.clustered = is_cluster(settings.redis_url)
        self.keys = Keys(settings.namespace, clustered=self.clustered)
        # redis-py types each reply as maybe awaitable, which no caller could use without a cast.
        self.redis: Any = _connect(settings, self.keys, timeout)

    def execute(self, *command: object) -> Any:
        """The way that scripts go."""
        return self.redis.execute_command(*command)

    def now(self) -> float:
        """Redis's clock, the only one by which silence is measured."""
        seconds, microseconds = self.redis.time()
        return float(seconds + microseconds / 1e6)

    def check_format(self) -> None:
        """Make sure that Redis answers, and that what it holds is in a format this release knows."""
        with self.explained():
            stored = self.redis.get(self.keys.format)
            if stored is None:
                self.redis.set(self.keys.format, FORMAT, nx=True)
            elif stored not in (b"%d" % each for each in range(1, FORMAT + 1)):
                raise RoundsmanError(
                    f"namespace {self.settings.namespace} is stored in format {stored.decode(errors='replace'):.20}, "
                    f"and this release reads formats up to {FORMAT}; upgrade Roundsman, or choose another namespace"
                )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn redis-py's errors into one line for a person."""
        where = without_password(self.settings.redis_url)
        try:
            yield
        except redis.AuthenticationError:
            raise Unreachable(f"Redis at {where} refused the login; check the password in redis_url") from None
        except (cluster.Refused, cluster.SlotUnavailable) as error:
            why = error.reason if isinstance(error, cluster.Refused) else error
            raise NotAnswering(
                f"Redis at {where} does not serve namespace {self.settings.namespace} just now ({why}); "
                "if that lasts, run `redis-cli --cluster check`"
            ) from None
        except (redis.ConnectionError, redis.TimeoutError) as error:
            cause = str(error).rstrip(".").split(". ")[-1]
            raise NotAnswering(
                f"cannot reach Redis at {where} ({cause}); start it, or set redis_url (ROUNDSMAN_REDIS_URL)"
            ) from None
        except redis.RedisError as error:
            if cluster.refusal_in(error):
                raise Unreachable(f"Redis at {where} is a cluster; {NAME_THE_CLUSTER}") from None
            raise Unreachable(f"Redis at {where} refused a command ({error}); run `roundsman doctor`") from None

    def close(self) -> None:
        self.redis.connection_pool.disconnect()
        if manager := getattr(self.redis.connection_pool, "sentinel_manager", None):
            for sentinel in manager.sentinels:
                sentinel.connection_pool.disconnect()


class QuickStore(Store):
    """For a process that runs many scripts, or long ones: redis-py's pool and encoding would cost more than they do.

    It does not test a connection before using it, so its caller must be able to try again after a `ConnectionError`.
    """

    def __init__(self, settings: Settings, *, timeout: float = SOCKET_TIMEOUT) -> None:
        super().__init__(settings, timeout=timeout)
        self._idle: list[Any] = []

    def execute(self, *command: Any) -> Any:
        if self.clustered:
            return cluster.until_served(self.redis.patience, self.redis.turns.take, self._execute, command)
        return self.redis.turns.take(self._execute, command)

    def _execute(self, command: tuple[Any, ...]) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.redis.connection_pool.get_connection()
        try:
            if connection.stale:
                connection.connect()
            connection.send_packed_command([hiredis.pack_command(command)], check_health=False)
            reply = connection.read_response()
        except redis.ResponseError:
            self._idle.append(connection)
            raise
        except BaseException:
            # The others that lay idle are as likely to be dead.
            self._give_up(connection)
            raise
        self._idle.append(connection)
        return reply

    def close(self) -> None:
        self._give_up()
        super().close()

    def _give_up(self, *in_use: Any) -> None:
        spoiled, self._idle = [*in_use, *self._idle], []
        for each in spoiled:
            each.disconnect()
            self.redis.connection_pool.release(each)


def without_password(url: str) -> str:
    """The address alone. It cuts at the last `@`, since a password that was not escaped may hold any character."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def broker_address(url: str) -> str:
    """A broker's URL with no login and its defaults filled in, so that two spellings of one broker compare equal."""
    parts = urlsplit(without_password(url.partition(";")[0]))
    scheme = {"pyamqp": "amqp", "redis+socket": "unix"}.get(parts.scheme, parts.scheme)
    host, _, port = parts.netloc.replace("127.0.0.1", "localhost").partition(":")
    port = port or {"redis": "6379", "rediss": "6379", "amqp": "5672", "amqps": "5671"}.get(scheme, "")
    query = dict(parse_qsl(url.partition("?")[2])) if scheme in ("redis", "rediss") else {}
    database = query.get("db") or query.get("virtual_host") or parts.path.strip("/")
    return f"{scheme}://{host}:{port}/{database or ('' if 'amqp' in scheme else '0')}"


def sentinel_master(settings: Settings) -> str | None:
    """The master's name: `?master_name=` in the URL, or else the option that Celery itself takes."""
    named = urls.sentinel_master_in(settings.redis_url)
    return named or settings.celery.get("broker_transport_options", {}).get("master_name")


def connect_to_cluster(url: str, keys: Keys, timeout: float = SOCKET_TIMEOUT) -> redis.Redis:
    seeds, options = urls.cluster_options(url)
    return cluster.ClusterClient(seeds, keys.absent, _own_options(timeout) | options)


def _own_options(timeout: float) -> dict[str, Any]:
    # A retry after a lost reply would run a write twice; and protocol 2 gives replies one shape in every redis-py.
    return {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": Retry(NoBackoff(), 0), "protocol": 2}


def _connect(settings: Settings, keys: Keys, timeout: float) -> redis.Redis:
    if is_cluster(settings.redis_url):
        return connect_to_cluster(settings.redis_url, keys, timeout)
    options = _own_options(timeout)
    if settings.redis_url.startswith("sentinel://"):
        try:
            return _through_sentinel(settings, options)
        except ValueError as error:
            raise error if isinstance(error, SettingsError) else SettingsError(urls.INVALID) from None
    options |= urls.connection_options(settings.redis_url)
    options["connection_class"] = following_failover(options["connection_class"])
    return Client.from_pool(redis.ConnectionPool(max_connections=2**31, **options))


def _through_sentinel(settings: Settings, options: dict[str, Any]) -> redis.Redis:
    """The URL has Celery's form: `sentinel://:password@a:26379/0;sentinel://:password@b:26379/0`."""
    master = sentinel_master(settings)
    if not master:
        raise SettingsError("a sentinel redis_url must name the master; end it with ?master_name=NAME")
    parts = [urlsplit(url) for url in settings.redis_url.split(";")]
    first, tls = parts[0], urls.sentinel_tls(settings.redis_url)
    own = urls.for_sentinels(tls, settings.celery.get("broker_transport_options", {}))
    addresses = [(url.hostname or "localhost", url.port or 26379) for url in parts]
    sentinel = redis.Sentinel(addresses, sentinel_kwargs=options | own)
    client: redis.Redis = sentinel.master_for(
        master,
        redis_class=Client,
        connection_class=following_failover(SentinelManagedSSLConnection if tls else SentinelManagedConnection),
        db=int(first.path.strip("/") or 0),
        username=unquote(first.username or "") or None,
        password=unquote(first.password or "") or None,
        max_connections=2**31,
        **options,
        **tls,
    )
    return client
