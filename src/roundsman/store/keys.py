"""The name of every key. Only `inbox` and `changes` are public."""

from zlib import crc32

FORMAT = 2
SHARDS = 8


def shard_of(subject_id: str) -> int:
    """The shard that folds a dispatch or a session."""
    return crc32(subject_id.encode(errors="replace")) % SHARDS


class Keys:
    def __init__(self, namespace: str) -> None:
        self.inbox = f"{namespace}:inbox"
        self.changes = f"{namespace}:changes"
        self.format = f"{namespace}:format"
        self.prefix = f"{namespace}:1:"
        """Of every private key, and each script's first argument. Format 2 keeps it, for the workers of release 1."""

    def events(self, shard: int) -> str:
        return f"{self.prefix}events:{shard}"

    def private(self, *parts: object) -> str:
        return self.prefix + ":".join(map(str, parts))
