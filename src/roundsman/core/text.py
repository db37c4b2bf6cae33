"""Turns the bytes of a file into text: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

The hook imports this, so it needs only the standard library.
"""

import io
import json
from typing import Any


def encoding_of(raw: bytes | bytearray) -> str:
    """UTF-16 and UTF-32 with no byte-order mark are recognised only if their first character is ASCII."""
    return json.detect_encoding(raw)


def decode_text(raw: bytes | bytearray, errors: str = "strict") -> str:
    """The text, less its byte-order mark. `errors` is that of `bytes.decode`."""
    return raw.decode(encoding_of(raw), errors)


def decode_stream(stream: "io.BufferedReader[Any]") -> io.TextIOWrapper:
    """For a file too large to hold. Bad UTF-8 is kept as surrogates, so that the reader can name its line."""
    encoding = encoding_of(stream.peek(4)[:4])
    return io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
