"""Reads a log of events, one JSON object a line, however it was saved."""

import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from roundsman.core.events.intake import read_event
from roundsman.core.events.records import Event
from roundsman.core.json_text import LARGEST_EVENT, NotJson
from roundsman.core.text import decode_stream
from roundsman.errors import BadInput

_PADDING = " \t\n\x00\x1a\xa0\ufeff"
"""Besides white space: what a crash, DOS, or the joining of two files with BOMs leaves around a line."""


def read_log(path: str, warn: Callable[[str], None]) -> list[Event]:
    """`-` is standard input. A last line that was cut off is left out, and `warn` is told."""
    name = "standard input" if path == "-" else path
    try:
        if path == "-":
            return list(_events(sys.stdin.buffer, name, warn))
        with Path(path).open("rb") as stream:
            return list(_events(stream, name, warn))
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}; name a log from `roundsman events --json`") from None


def _events(stream: BinaryIO, name: str, warn: Callable[[str], None]) -> Iterator[Event]:
    lines = _lines(stream, name)
    for count, (number, line, whole) in enumerate(lines):
        try:
            yield read_event(line.encode(errors="surrogateescape"), trusted=True)
        except BadInput as error:
            torn = isinstance(error, NotJson) and line.startswith("{") and not (whole and line.endswith("}"))
            if torn and count and next(lines, None) is None:
                warn(f"{name}, line {number}: the last line is cut off, and was left out")
            elif line.startswith("[") or line == "{":
                fix = "jq -c '.[]'" if line.startswith("[") else "jq -c ."
                raise BadInput(f"{name}, line {number}: a log has one event a line; convert it with {fix}") from None
            else:
                raise BadInput(f"{name}, line {number}: {error}") from None


def _lines(stream: BinaryIO, name: str) -> Iterator[tuple[int, str, bool]]:
    """Each line that is not blank, with its number and whether it has its line end."""
    buffered = io.BufferedReader(cast("io.RawIOBase", stream))
    if buffered.peek(2).startswith(b"\x1f\x8b"):
        raise BadInput(f"{name} is compressed; read it with `gzip -dc FILE | roundsman replay -`")
    with decode_stream(buffered) as text:
        # The limit keeps a file with no line ends out of memory, and leaves such a line long enough to be refused.
        for number, raw in enumerate(iter(lambda: text.readline(2 * LARGEST_EVENT), ""), start=1):
            if line := raw.strip(_PADDING):
                yield number, line, raw.endswith("\n")
