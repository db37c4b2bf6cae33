"""The name of every key. Only `inbox` and `changes` are public; the rest carry the stored format's version."""

from zlib import crc32

FORMAT = 1
SHARDS = 8


def shard_of(subject_id: str) -> int:
    """The shard that folds a dispatch or a session."""
    return crc32(subject_id.encode(errors="replace")) % SHARDS


class Keys:
    def __init__(self, namespace: str) -> None:
        self.inbox = f"{namespace}:inbox"
        self.changes = f"{namespace}:changes"
        self.format = f"{namespace}:format"
        self.prefix = f"{namespace}:{FORMAT}:"
        """Of every private key. Scripts get it as their first argument; `prelude.lua` maps their keys."""

    def events(self, shard: int) -> str:
        return f"{self.prefix}events:{shard}"

    def private(self, *parts: object) -> str:
        return self.prefix + ":".join(map(str, parts))
