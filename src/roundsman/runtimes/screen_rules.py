"""What reading a screen needs from this host: the user's rule files, and its time zone."""

from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

from dateutil import tz

from roundsman.core.rules.screens import DEFAULT, Rules
from roundsman.core.text import decode_text
from roundsman.errors import BadInput

_LARGEST_RULE_FILE = 256 * 1024


def load_rules(paths: Iterable[str]) -> Rules:
    """The built-in rules, extended by each file. A later file's patterns are tried first."""
    rules = DEFAULT
    for path in paths:
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(_LARGEST_RULE_FILE + 1)
            if len(data) > _LARGEST_RULE_FILE:
                raise BadInput(f"larger than {_LARGEST_RULE_FILE // 1024} KiB; split it")
            rules = rules.extended(decode_text(data, "replace"))
        except OSError as error:
            raise BadInput(f"cannot read the screen rules in {path}: {error.strerror}; check the path") from None
        except BadInput as error:
            raise BadInput(f"screen rules in {path}: {error}") from None
    return rules


def host_zone() -> tzinfo:
    """The zone in which agents on this host print their times."""
    return tz.tzlocal()
