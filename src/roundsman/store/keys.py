"""The name of every key. Only `inbox` and `changes` are public."""

from zlib import crc32

FORMAT = 2
SHARDS = 8
NAME_THE_CLUSTER = "start redis_url with redis+cluster:// or rediss+cluster://"


def shard_of(subject_id: str) -> int:
    """The shard that folds a dispatch or a session."""
    return crc32(subject_id.encode(errors="replace")) % SHARDS


def is_cluster(url: str) -> bool:
    return url.startswith(("redis+cluster://", "rediss+cluster://"))


class Keys:
    def __init__(self, namespace: str, *, clustered: bool = False) -> None:
        if clustered:
            # As a hash tag, it puts every key in one slot.
            namespace = f"{{{namespace}}}"
        self.absent = f"{namespace}:absent"
        """Never written."""
        self.declared = (2, self.absent, f"{self.absent}:2") if clustered else (0,)
        """What EVAL takes between a script and its arguments. While a slot is moving, both nodes refuse a command that
        names two missing keys. So a script never runs on a part of its keys, whoever follows the redirections."""
        self.answers = f"{namespace}:"
        """On a cluster, it goes before the keys of Celery's result backend."""
        self.inbox = f"{namespace}:inbox"
        self.changes = f"{namespace}:changes"
        self.format = f"{namespace}:format"
        self.prefix = f"{namespace}:1:"
        """Of every private key, and each script's first argument. Format 2 keeps it, for the workers of release 1."""

    def events(self, shard: int) -> str:
        return f"{self.prefix}events:{shard}"

    def private(self, *parts: object) -> str:
        return self.prefix + ":".join(map(str, parts))
