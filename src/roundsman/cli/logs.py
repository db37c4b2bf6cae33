"""The supervisor's log: one line for each record, whatever a task or an agent has put into its text."""

import json
import logging
import re
import threading
import warnings

from celery import current_task, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from roundsman.cli.options import plain
from roundsman.core.events.redaction import redact
from roundsman.core.times import format_time

LONGEST_TEXT = 10_000
_FACTS = (
    *("event", "dispatch_id", "attempt", "task", "code", "subject"),
    *("reason", "action", "done", "charged", "requeues_left"),
)
_LINE_BREAK = re.compile("\r\n|[\n\r\u2028\u2029]")


def set_up_logging(style: str, level: str, part: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormat(part) if style == "json" else TextFormat(part))
    # Celery's own chatter is of use only to one who is debugging.
    logging.basicConfig(handlers=[handler], level={"debug": "INFO", "error": "ERROR"}.get(level, "WARNING"))
    logging.getLogger("roundsman").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logging.getLogger("roundsman").error(
        "a thread ended with an error", exc_info=failure.exc_value
    )
    # Celery fears for a root worker because of pickle, which ours never accepts.
    warnings.simplefilter("ignore", SecurityWarning)
    # And at each lost connection it tells of a default that we have set already.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)
    signals.setup_logging.connect(lambda **_: None, weak=False)


class _Format(logging.Formatter):
    def __init__(self, part: str) -> None:
        super().__init__()
        self.part = part

    def texts(self, record: logging.LogRecord) -> tuple[str, str | None]:
        """The message and the traceback. Our own messages hold only text that was redacted on its way in."""
        message = record.getMessage() if record.name.startswith("roundsman") else redact(record.getMessage())
        traceback = redact(self.formatException(record.exc_info)) if record.exc_info else None
        return message.strip()[:LONGEST_TEXT], traceback and traceback[-LONGEST_TEXT:]


class TextFormat(_Format):
    def format(self, record: logging.LogRecord) -> str:
        message, traceback = self.texts(record)
        lines = [f"{format_time(record.created)} {record.levelname} {self.part}: " + _LINE_BREAK.sub(r"\\n", message)]
        lines += [f"  | {line}" for line in _LINE_BREAK.split(traceback)] if traceback else []
        return plain("\n".join(lines))


class JsonFormat(_Format):
    def format(self, record: logging.LogRecord) -> str:
        message, traceback = self.texts(record)
        said = {"ts": format_time(record.created), "level": record.levelname.lower(), "part": self.part}
        said |= {"logger": record.name, "message": message}
        facts = {name: getattr(record, name, None) for name in _FACTS} | {"traceback": traceback}
        if facts["dispatch_id"] is None and current_task:
            facts["dispatch_id"] = (current_task.request.kwargs or {}).get("dispatch_id")
        # As ASCII, the line holds nothing that a terminal or a line splitter would act on.
        return json.dumps(said | {name: fact for name, fact in facts.items() if fact is not None}, default=str)
