"""Tells Sentry and OpenTelemetry of an incident, where the app has set them up. It imports neither by itself."""

import os
import re
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from roundsman.node.error_log import logged
from roundsman.node.incidents import Incident

FLUSH_WAIT = 1.0

_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')

in_worker: set[str] = set()
"""In a pool process: the tools that the worker's main process has, and tells by itself."""


def in_use() -> set[str]:
    sentry, trace = sys.modules.get("sentry_sdk"), sys.modules.get("opentelemetry.trace")
    found = {
        "sentry": getattr(sentry, "is_initialized", bool)(),
        "opentelemetry": trace and "ProxyTracerProvider" not in type(trace.get_tracer_provider()).__name__,
    }
    return {tool for tool, is_set_up in found.items() if is_set_up}


def watch_forks() -> None:
    def note() -> None:
        with logged("look for Sentry and OpenTelemetry"):
            in_worker.update(in_use() if os.getpid() == main_pid else ())

    main_pid = os.getpid()
    os.register_at_fork(before=note)


def tell(incident: Incident, headers: Mapping[str, Any], but: Collection[str] = ()) -> None:
    """`headers` are those of the task's message, which carry its trace."""
    carrier = {name: value for name, value in headers.items() if isinstance(value, str)}
    for tool in in_use().difference(but):
        with logged(f"tell {tool} of a verdict"):
            (_tell_sentry if tool == "sentry" else _tell_opentelemetry)(incident, carrier)


def flush() -> None:
    """Before a process is killed. An exporter may ignore its timeout, so it is waited for from outside."""
    threads = [threading.Thread(target=_flush, args=(tool,), daemon=True) for tool in in_use()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(FLUSH_WAIT / len(threads))


@contextmanager
def without_our_frames() -> Iterator[None]:
    """Where Roundsman raises in a task's stead, its own frames would tell nothing, and make all such errors one."""
    if "sentry" not in in_use():
        yield
        return
    with sys.modules["sentry_sdk"].isolation_scope() as scope:
        scope.add_event_processor(_drop_frames)
        yield


def _drop_frames(event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any]:
    for raised in event.get("exception", {}).get("values", ()):
        if raised.get("type") == "DispatchFailed":
            raised.pop("stacktrace", None)
            reason = getattr(hint.get("exc_info", (None, None))[1], "reason", None)
            event["fingerprint"] = ["roundsman", "failed", event.get("transaction") or "", str(reason)]
    return event


def _flush(tool: str) -> None:
    with logged(f"flush {tool}"):
        if tool == "sentry":
            sys.modules["sentry_sdk"].flush(FLUSH_WAIT)
        else:
            getattr(sys.modules["opentelemetry.trace"].get_tracer_provider(), "force_flush", bool)()


def _tags(incident: Incident) -> dict[str, str]:
    return {
        "celery.task_name": incident.task,
        "messaging.message.id": incident.task_id,
        "roundsman.attempt": str(incident.attempt),
        "roundsman.reason": incident.reason,
        "roundsman.action": incident.action,
    }


def _tell_sentry(incident: Incident, carrier: dict[str, str]) -> None:
    if not incident.is_a_fault:
        return
    frames = [
        {"filename": path, "abs_path": path, "lineno": int(line), "function": function}
        for path, line, function in reversed(_FRAME.findall(incident.stack or ""))
    ]
    event = {
        "level": "warning",
        "logger": "roundsman",
        "message": str(incident),
        "transaction": incident.task,
        "fingerprint": ["roundsman", incident.task, incident.reason],
        "tags": _tags(incident),
    }
    sentry = sys.modules["sentry_sdk"]
    with sentry.isolation_scope() as scope:
        scope.set_new_propagation_context()
        scope.generate_propagation_context(carrier)
        sentry.capture_event(event | ({"threads": {"values": [{"stacktrace": {"frames": frames}}]}} if frames else {}))


def _tell_opentelemetry(incident: Incident, carrier: dict[str, str]) -> None:
    from opentelemetry import propagate, trace

    span = trace.get_tracer("roundsman").start_span(
        f"roundsman.{incident.action}/{incident.task}",
        propagate.extract(carrier),
        attributes=_tags(incident),
        start_time=int(incident.started_at * 1e9),
    )
    if incident.is_a_fault:
        span.set_status(trace.StatusCode.ERROR, incident.summary)
        described = {"exception.type": incident.reason, "exception.message": incident.summary}
        span.add_event("exception", described | {"exception.stacktrace": incident.stack or ""})
    span.end()
