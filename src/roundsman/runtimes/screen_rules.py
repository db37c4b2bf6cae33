"""What reading a screen needs from this host: the user's rule files, and its time zone."""

import codecs
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

from dateutil import tz

from roundsman.core.rules.screens import DEFAULT, Rules
from roundsman.errors import BadInput

_LARGEST_RULE_FILE = 256 * 1024
_MARKED = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def load_rules(paths: Iterable[str]) -> Rules:
    """The built-in rules, extended by each file. A later file's patterns are tried first."""
    rules = DEFAULT
    for path in paths:
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(_LARGEST_RULE_FILE + 1)
            if len(data) > _LARGEST_RULE_FILE:
                raise BadInput(f"larger than {_LARGEST_RULE_FILE // 1024} KiB; split it")
            rules = rules.extended(decode(data))
        except OSError as error:
            raise BadInput(f"cannot read the screen rules in {path}: {error.strerror}; check the path") from None
        except BadInput as error:
            raise BadInput(f"screen rules in {path}: {error}") from None
    return rules


def host_zone() -> tzinfo:
    """The zone in which agents on this host print their times."""
    return tz.tzlocal()


def decode(data: bytes) -> str:
    """Text as any editor or shell may have saved it. Bytes that mean nothing become U+FFFD."""
    text = data.decode(_encoding(data), errors="replace").removeprefix("\ufeff")
    # Carriage returns alone are line ends, unless escape codes show that they repaint.
    return text if "\n" in text or "\x1b" in text else text.replace("\r", "\n")


def _encoding(data: bytes) -> str:
    """`json.detect_encoding` will not do: it needs the first character to be ASCII, and a screen's seldom is."""
    for mark, encoding in _MARKED:
        if data.startswith(mark):
            return encoding
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if abs(even - odd) > min(len(data), 4096) / 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
