"""Reads `redis_url` once, for redis-py and for Celery, which spell its options differently and fail on each other's."""

from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import redis

from roundsman.errors import SettingsError

_IGNORED = frozenset(
    {"socket_timeout", "socket_connect_timeout", "connect_timeout", "timeout", "retry_on_timeout", "retry_on_error"}
    | {"max_connections", "protocol", "legacy_responses", "decode_responses", "visibility_timeout", "heartbeat"}
)
"""A URL that is shared with the fleet may have them. Our waits, retries and replies must stay as we set them."""
_OF_THE_BROKER = ("global_keyprefix", "priority_steps", "sep", "queue_order_strategy")
INVALID = "redis_url is not a valid URL; write it like redis://:password@host:6379/0, and percent-encode the password"
_INVALID_CLUSTER = (
    "redis_url is not a valid URL; write it like redis+cluster://:password@a:6379;redis+cluster://b:6379, "
    "and percent-encode the password"
)

Address = tuple[str, int]


def connection_options(url: str) -> dict[str, Any]:
    """The keywords of a redis-py pool, for the URL of one server."""
    address, _, query = url.partition("?")
    try:
        options: dict[str, Any] = {"connection_class": redis.Connection} | redis.connection.parse_url(address)
    except ValueError:
        raise SettingsError(INVALID) from None
    for name, text in dict(parse_qsl(query)).items():
        try:
            option = _option(options["connection_class"], "db" if name == "virtual_host" else name, text)
        except SettingsError:
            # What looks like an option may be the end of a password that holds a question mark.
            if "@" in query and "@" not in address:
                raise SettingsError(INVALID) from None
            raise
        options = option | options if name in ("username", "password") else options | option
    return options


def cluster_options(url: str) -> tuple[list[Address], dict[str, Any]]:
    """The nodes that a cluster's URL names, and the keywords of a pool. The login is that of the first."""
    scheme, parts = url.partition("://")[0], url.split(";")
    try:
        nodes = [urlsplit(part) for part in parts]
        seeds = [(node.hostname or "", node.port or 6379) for node in nodes]
    except ValueError:
        raise SettingsError(_INVALID_CLUSTER) from None
    if any(node.scheme != scheme for node in nodes) or any(not host or "," in host for host, _ in seeds):
        raise SettingsError(_INVALID_CLUSTER)
    first = parts[0].partition("?")[0].replace("+cluster", "", 1)
    options = connection_options(f"{first}?{_query_of(url)}")
    if options.get("db") or any(node.path.strip("/0") for node in nodes):
        raise SettingsError("a cluster has only database 0; take the database out of redis_url, and set namespace")
    return seeds, {name: value for name, value in options.items() if name not in ("host", "port")}


def sentinel_tls(url: str) -> dict[str, Any]:
    """The `ssl_*` options of a Sentinel URL, as redis-py takes them. As in Celery, any one of them turns TLS on."""
    options: dict[str, Any] = {}
    for name, text in parse_qsl(_query_of(url)):
        if name.startswith("ssl_"):
            options |= _option(redis.SSLConnection, name, text)
    return {"ssl_cert_reqs": "required"} | options if options else {}


def for_sentinels(tls: dict[str, Any], transport: dict[str, Any]) -> dict[str, Any]:
    """The sentinels have the master's TLS, unless `sentinel_kwargs` in Celery's transport options says otherwise."""
    return ({"ssl": True} | tls if tls else {}) | dict(transport.get("sentinel_kwargs") or {})


def sentinel_master_in(url: str) -> str | None:
    return dict(parse_qsl(_query_of(url))).get("master_name")


def for_celery(url: str) -> str:
    """The same server, login, database and TLS options, as both kombu and Celery's result backend take them."""
    options = connection_options(url)
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", options.get("db", 0)
    if "path" in options:
        return f"redis+socket://{login}{quote(options['path'])}?virtual_host={database}"
    parts = urlsplit(url)
    address = f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}/{database}"
    if parts.scheme != "rediss":
        return address
    tls = {name: text for name, text in parse_qsl(parts.query) if name.startswith("ssl_")}
    return f"{address}?{urlencode(tls | {'ssl_cert_reqs': options.get('ssl_cert_reqs', 'required')})}"


def _query_of(url: str) -> str:
    """A URL that lists several servers may have its options after any of them."""
    return "&".join(part.partition("?")[2] for part in url.split(";"))


def _option(connection_class: type, name: str, text: str) -> dict[str, Any]:
    if name in _IGNORED:
        return {}
    if name in _OF_THE_BROKER:
        raise SettingsError(f"{name} is no option of redis_url; put it under [celery.broker_transport_options]")
    if name.startswith("ssl_") and connection_class is not redis.SSLConnection:
        raise SettingsError(f"redis_url has {name:.40} but no TLS; start it with rediss:// or rediss+cluster://")
    if name == "ssl_cert_reqs":
        # Celery says CERT_REQUIRED where redis-py says required.
        text = text.lower().removeprefix("cert_")
    try:
        option = redis.connection.parse_url(f"redis://?{urlencode({name: text})}")
        # This opens nothing.
        connection_class(**option)
    except TypeError:
        raise SettingsError(f"redis-py has no option {name!r:.40}; take it out of redis_url") from None
    except (ValueError, redis.RedisError):
        raise SettingsError(f"{name:.40} in redis_url has a value that redis-py cannot use; correct it") from None
    return dict(option)
