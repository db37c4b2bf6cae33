"""Cuts a CLI's output into JSON objects, in bounded memory, and remembers what it had to pass over."""

import json
from collections.abc import Iterator

from roundsman.agents.reports import Json

LONGEST_LINE = 32 * 1024 * 1024


class JsonLines:
    def __init__(self) -> None:
        self.overlong = False
        """A line was too long to read, and no readable one has come since."""
        self.garbled = ""
        """The start of the last line that was not JSON, if no readable one has come since."""
        self._line = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[Json]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._gather(end)
            line, self._line, self._skipping = self._line, bytearray(), False
            if line.strip():
                yield from self._read(line.decode(errors="replace"))
        self._gather(rest)

    def _gather(self, piece: bytes) -> None:
        if self._skipping or len(self._line) + len(piece) > LONGEST_LINE:
            self.overlong = self._skipping = True
            self._line.clear()
        else:
            self._line += piece

    def _read(self, line: str) -> Iterator[Json]:
        try:
            record = json.loads(line.lstrip("\ufeff"), strict=False)
            if "\\ud" in line or "\\uD" in line:
                # A CLI that cuts its text in the middle of an emoji leaves half a pair, which nothing else can encode.
                record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            self.overlong, self.garbled = False, ""
            yield record
        else:
            self.garbled = line[:1000]
