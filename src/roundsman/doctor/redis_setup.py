"""Whether Redis will keep what we give it. It asks INFO, which hosted services allow where CONFIG is not."""

import re
from collections.abc import Iterator
from typing import Any

import redis
from redis.exceptions import NoPermissionError

from roundsman.core.rules.memory import NEARLY_FULL
from roundsman.core.times import NEVER
from roundsman.doctor.findings import Finding, broken, fine, warning
from roundsman.store.connection import Store, without_password
from roundsman.store.keys import NAME_THE_CLUSTER
from roundsman.store.supervisor.due import wake_channel

OLDEST = (6, 2)


def check_redis(store: Store) -> Iterator[Finding]:
    try:
        info = store.redis.info()
    except redis.ResponseError:
        fix = "allow INFO, or see for yourself that it is 6.2 or later, with appendonly yes and noeviction"
        yield warning("redis", "Redis answers, but will not tell its version, persistence or eviction policy", fix)
    else:
        yield from judge_info(info, _where(store), clustered=store.clustered)
    try:
        store.redis.publish(wake_channel(store.keys), NEVER)
    except NoPermissionError:
        message = "Redis's ACL gives our user no channels, so beat and triggers poll, and a check can be 0.2 s late"
        yield warning("redis", message, "add `allchannels` to the user's ACL")
    except redis.ResponseError as error:
        yield warning("redis", f"Redis refuses PUBLISH ({error!s:.80}), so a check can be 1 s late", "allow PUBLISH")


def _where(store: Store) -> str:
    where = without_password(store.settings.redis_url)
    if not store.clustered:
        return where
    host, port = store.redis.owner.find()
    return f"{where} (node {host}:{port})"


def judge_info(info: dict[str, Any], where: str, *, clustered: bool = False) -> Iterator[Finding]:
    """On a cluster, `info` is that of the node that has the namespace's hash slot."""
    yield _server(info, where, clustered)
    yield _persistence(info)
    yield _eviction(info)
    if (most := info.get("maxmemory")) and (share := info.get("used_memory", 0) / most) >= NEARLY_FULL:
        say = broken if share >= 1 else warning
        message = f"Redis uses {share:.0%} of its maxmemory, so new tasks are supervised late or not at all"
        yield say("memory", message, "raise maxmemory, or lower the limits in [retention]")


def _server(info: dict[str, Any], where: str, clustered: bool) -> Finding:
    version = str(info.get("redis_version", ""))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        return broken("redis", f"{name} at {where} is too old", "upgrade to Redis 6.2 or later, or to Valkey")
    if info.get("cluster_enabled") and not clustered:
        return broken("redis", f"{name} at {where} is a cluster", NAME_THE_CLUSTER)
    if info.get("role") == "slave":
        return broken("redis", f"{name} at {where} is a replica", "set redis_url to the master, or use Sentinel")
    return fine("redis", f"{name} at {where}")


def _persistence(info: dict[str, Any]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return broken("persistence", "Redis failed its last write to disk", "see its log, and free space in its dir")
    if info.get("aof_enabled"):
        return fine("persistence", "appendonly is on")
    state = "off" if "aof_enabled" in info else "not reported"
    message = f"appendonly is {state}, so a restart of Redis can lose budgets, checkpoints and stored task messages"
    return warning("persistence", message, "set `appendonly yes` in redis.conf")


def _eviction(info: dict[str, Any]) -> Finding:
    policy, fix = info.get("maxmemory_policy"), "set `maxmemory-policy noeviction` in redis.conf"
    if policy == "noeviction":
        return fine("eviction", "maxmemory-policy is noeviction")
    if policy is None:
        return warning("eviction", "Redis does not tell its maxmemory-policy", fix)
    # Our keys have lifetimes, so the volatile policies take them too.
    say = broken if info.get("maxmemory") or policy.startswith("allkeys") else warning
    return say("eviction", f"maxmemory-policy is {policy}, so a full Redis would silently drop ledger entries", fix)
