"""Turns the bytes of a file into text: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

The hook imports this, so it needs only the standard library.
"""

import io
import json
import re
from typing import Any

_UTF16_BLANK = re.compile(rb"(?s)(?!\xff\xfe|\xfe\xff|.*\0\0\0)(?:..)*?([ \n]\0|\0[ \n])(?:..)*?\1")
"""A space or line end that recurs in UTF-16 with no byte-order mark. Three zeros in a row are UTF-32, or padding."""


def encoding_of(raw: bytes | bytearray) -> str:
    # The library needs a byte-order mark or an ASCII character first, and a screen often begins with neither.
    blank = _UTF16_BLANK.match(raw, 0, 4096)
    return json.detect_encoding(blank[1] if blank else raw)


def decode_text(raw: bytes | bytearray, errors: str = "strict") -> str:
    """The text, less its byte-order mark. `errors` is that of `bytes.decode`."""
    return raw.decode(encoding_of(raw), errors)


def decode_stream(stream: "io.BufferedReader[Any]") -> io.TextIOWrapper:
    """For a file too large to hold. Bad UTF-8 is kept as surrogates, so that the reader can name its line."""
    encoding = encoding_of(stream.peek(4)[:4])
    return io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
