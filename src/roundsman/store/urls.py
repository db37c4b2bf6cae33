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


def connection_options(url: str) -> dict[str, Any]:
    """The keywords of a redis-py pool, for any URL but Sentinel's."""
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


def _option(connection_class: type, name: str, text: str) -> dict[str, Any]:
    if name in _IGNORED:
        return {}
    if name in _OF_THE_BROKER:
        raise SettingsError(f"{name} is no option of redis_url; put it under [celery.broker_transport_options]")
    if name.startswith("ssl_") and connection_class is not redis.SSLConnection:
        raise SettingsError(f"redis_url has {name:.40} but no TLS; start it with rediss://")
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
