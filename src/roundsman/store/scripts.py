"""Runs a Lua script. Each gets the prelude, the key prefix as ARGV[1], and its own arguments after that."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from roundsman.store.connection import Store


class Script:
    """`name` is its path from this folder, without `.lua`. `uses` names files of functions that go before it."""

    def __init__(self, name: str, *uses: str) -> None:
        self.name = name.rpartition("/")[2]
        self.source = "\n".join(_read(part) for part in ("prelude", *uses, name)).encode()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()

    def __call__(self, store: Store, *args: object) -> Any:
        try:
            return store.execute("EVALSHA", self.sha, *store.keys.declared, store.keys.prefix, *args)
        except NoScriptError:
            return store.execute("EVAL", self.source, *store.keys.declared, store.keys.prefix, *args)


@cache
def _read(name: str) -> str:
    return files("roundsman.store").joinpath(f"{name}.lua").read_text(encoding="utf-8")
