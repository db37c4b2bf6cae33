"""Writes an attempt's part of its dispatch's transcript, and what a reply needs to go on with the conversation."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from roundsman.agents.base import Happening
from roundsman.core.events.records import Record
from roundsman.core.events.redaction import redact
from roundsman.errors import BadInput
from roundsman.node.context import host_name
from roundsman.node.task.reporter import Reporter
from roundsman.node.transcripts import path_of
from roundsman.settings import Settings
from roundsman.store.nodes.transcripts import Entry, digest_of

LARGEST = 32 * 1024 * 1024
LONGEST_MESSAGE = 32_000
LONGEST_CALL = 4000
"""Characters of a call's input or result. Of a longer text, the start and the end are kept."""
_MARGIN = 4000
"""Redacted along with each end, so that a secret which the cut would halve is still known for one."""
_DEEPEST = 8

log = logging.getLogger("roundsman")


class LastCall(Record):
    """A dispatch's latest `run_agent` call. It never leaves its host."""

    format: int
    agent: str
    cwd: str
    args: list[str]
    watch: bool
    session_id: str
    session_usage: dict[str, int]
    task: str
    answer: str


class Transcript:
    """Outside a supervised task it writes nothing. A disk that is full costs the transcript, and never the work."""

    def __init__(self, reporter: Reporter) -> None:
        self._attempt, self._path = reporter.attempt, None
        if reporter.dispatch_id and reporter.settings and reporter.settings.transcripts:
            self._path = path_of(reporter.settings, digest_of(reporter.dispatch_id))
            with self._given_up_on_error():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                _remove_older(self._path.parent, time.time() - reporter.settings.retention.transcripts)

    def note(self, words: str) -> None:
        self._write("note", words, LONGEST_CALL)

    def prompt(self, words: str) -> None:
        self._write("prompt", words, LONGEST_MESSAGE)

    def take(self, happenings: list[Happening]) -> None:
        for kind, content, tool, outcome, subagent in happenings if self._path else ():
            longest = LONGEST_MESSAGE if kind == "said" else LONGEST_CALL
            self._write(kind, _as_text(content), longest, tool=tool and tool[:200], outcome=outcome, subagent=subagent)
        happenings.clear()

    def keep(self, call: LastCall, *, unless_kept: bool = False) -> None:
        if self._path and not (unless_kept and self._path.with_suffix(".call").exists()):
            with self._given_up_on_error():
                draft = self._path.with_suffix(f".{os.urandom(4).hex()}")
                with open(draft, "w", encoding="ascii", opener=_open_private) as file:
                    json.dump(msgspec.to_builtins(call), file)
                draft.replace(self._path.with_suffix(".call"))

    def _write(self, kind: str, words: str, longest: int, **more: Any) -> None:
        if not self._path:
            return
        entry = Entry(at=time.time(), kind=kind, text=excerpt(words, longest), attempt=self._attempt, **more)
        with self._given_up_on_error(), open(self._path, "ab", buffering=0, opener=_open_private) as file:
            if (size := file.tell()) >= LARGEST:
                return
            # The first line break ends whatever a process that was killed had half written.
            line = b"\n" + msgspec.json.encode(entry) + b"\n"
            if size + len(line) >= LARGEST:
                full = f"The transcript has reached {LARGEST >> 20} MiB, and ends here."
                line += msgspec.json.encode(Entry(at=entry.at, kind="note", text=full)) + b"\n"
            file.write(line)

    @contextmanager
    def _given_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("Roundsman keeps no more of this transcript (%s); see the setting state_folder", error)
            self._path = None


def has_last_call(settings: Settings, dispatch_id: str) -> bool:
    return _last_call_path(settings, dispatch_id).exists()


def read_last_call(settings: Settings, dispatch_id: str) -> LastCall:
    path = _last_call_path(settings, dispatch_id)
    try:
        return msgspec.convert(json.loads(path.read_bytes()), LastCall)
    except FileNotFoundError:
        raise BadInput(f"{host_name()} has no conversation of {dispatch_id}; start one with `roundsman run`") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"the conversation of {dispatch_id} cannot be read from {path} ({error})") from None


def excerpt(words: str, longest: int) -> str:
    words, half = words.encode(errors="replace").decode(), longest // 2
    if len(words) <= longest:
        return redact(words)
    start, end = redact(words[: half + _MARGIN]), redact(words[-half - _MARGIN :])
    return f"{start[:half]}\n[about {len(words) - longest:,} characters left out]\n{end[-half:]}"


def _last_call_path(settings: Settings, dispatch_id: str) -> Path:
    return path_of(settings, digest_of(dispatch_id)).with_suffix(".call")


def _as_text(content: object, depth: int = 0) -> str:
    """Fields are laid out as in YAML. The escapes of JSON would hide from redaction where a secret begins and ends."""
    match content:
        case str() | None:
            return content or ""
        case {"command": str(words)} | {"type": "text", "text": str(words)}:
            return words
        case list() if not depth or any(isinstance(each, dict) for each in content):
            return "\n".join(_as_text(each, depth) for each in content)
        case dict() if depth < _DEEPEST:
            return "\n".join(_as_field(name, _as_text(value, depth + 1)) for name, value in content.items())
    return json.dumps(content, ensure_ascii=False)


def _as_field(name: str, words: str) -> str:
    lines = words.splitlines()
    return "\n  ".join([f"{name}: |", *lines]) if lines[1:] else f"{name}: {''.join(lines)}"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove_older(folder: Path, moment: float) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # Another attempt has removed it.
            if path.stat().st_mtime < moment:
                path.unlink()
