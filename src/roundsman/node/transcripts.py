"""The files in which a host keeps what the agents of each dispatch said and did: one entry of JSON to a line."""

import os
from pathlib import Path

import msgspec

from roundsman.settings import Settings
from roundsman.store.nodes.transcripts import Entry, Page

PAGE_SIZE = 512 * 1024
"""More than the longest entry."""

_decode = msgspec.json.Decoder(Entry).decode


def state_folder(settings: Settings, part: str) -> Path:
    usual = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "roundsman")
    return Path(os.path.expanduser(settings.state_folder or usual), settings.namespace, part).absolute()  # noqa: PTH111


def path_of(settings: Settings, digest: str) -> Path:
    return state_folder(settings, "transcripts") / f"{digest}.jsonl"


def read_page(settings: Settings, digest: str, offset: int) -> Page:
    """The whole lines from that byte on."""
    try:
        with path_of(settings, digest).open("rb") as file:
            file.seek(offset)
            data, written_at = file.read(PAGE_SIZE), os.fstat(file.fileno()).st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return Page()
    except OSError as error:
        return Page(trouble=f"cannot read its transcript ({error.strerror})")
    lines = data[: data.rfind(b"\n") + 1] or (data if len(data) == PAGE_SIZE else b"")
    entries = [_entry_in(line, written_at) for line in lines.splitlines() if line]
    return Page(entries=entries, offset=offset + len(lines), written_at=written_at)


def _entry_in(line: bytes, written_at: float) -> Entry:
    try:
        return _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Entry(at=written_at, kind="note", text="An entry here cannot be read.")
