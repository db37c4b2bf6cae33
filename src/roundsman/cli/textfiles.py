"""Reads a whole text file, in whichever Unicode encoding and with whichever line ends it was saved."""

from pathlib import Path

import click

from roundsman.core.text import decode_text
from roundsman.errors import BadInput

_CHUNK = 1 << 20
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def read_text(path: Path, largest: int) -> str:
    """Lines end in a line feed. `-` is standard input."""
    too_large = BadInput(f"{path} is over {largest >> 20:,} MiB; split it, or export a shorter period")
    data = bytearray()
    try:
        if path.is_file() and path.stat().st_size > largest:
            raise too_large
        with click.open_file(str(path), "rb") as stream:
            while chunk := stream.read(_CHUNK):
                data += chunk
                if len(data) > largest:
                    raise too_large
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    if data.startswith(_ARCHIVES):
        raise BadInput(f"{path} is compressed, or a spreadsheet; unpack it, or export it as text")
    try:
        return decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = decode_text(data[: error.start], "replace").count("\n") + 1
        raise BadInput(f"{path}, line {line}: this is not {error.encoding.upper()} text; save it as UTF-8") from None
