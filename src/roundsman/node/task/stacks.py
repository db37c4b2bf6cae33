"""Where a task that only waits is really stuck: in one of its coroutines, or in a thread that it handed work to."""

import asyncio
import gc
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterable, Iterator
from types import AsyncGeneratorType, FrameType
from typing import Any

from roundsman.core.events.redaction import redact
from roundsman.node.task.task_thread import TaskThread

_MOST_STACKS = 4
_MOST_FRAMES = 12
_STANDARD = sysconfig.get_path("stdlib")
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))

_Stack = tuple[str, list[FrameType]]
"""Its heading, and its frames, the most recent first."""


def describe_waited_for(thread: TaskThread, other_tasks: Collection[int]) -> str | None:
    """`other_tasks` are the threads in which the process runs its other tasks."""
    own = frames_from(thread.frame())
    if not thread.waits_for_another():
        return None
    running = sys._current_frames()
    stacks: list[_Stack] = [
        (f"Thread {each.name}", frames_from(running.get(each.ident or 0)))
        for each in threading.enumerate()
        if each.ident not in (thread.ident, threading.get_ident(), threading.main_thread().ident, *other_tasks)
        and not each.name.startswith("roundsman")
    ]
    loops = {loop for frames in (own, *(frames for _, frames in stacks)) for loop in _loops(frames)}
    tasks = [task for loop in loops for task in asyncio.all_tasks(loop)]
    stacks += [(f"Coroutine {task.get_name()}", _awaiting(task.get_coro())) for task in tasks]
    # An idle thread of a pool is in the standard library alone.
    busy = [stack for stack in stacks if any(not _is_standard(frame) for frame in stack[1])]
    busy.sort(key=lambda stack: _depth_of_own_code(stack[1]))
    return redact("\n\n".join(map(_describe, busy[:_MOST_STACKS]))) or None


def format_frames(frames: Iterable[FrameType]) -> str:
    """As `faulthandler` writes them."""
    return "\n".join(
        f'  File "{each.f_code.co_filename}", line {each.f_lineno} in {each.f_code.co_name}' for each in frames
    )


def frames_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _loops(frames: list[FrameType]) -> Iterator[asyncio.AbstractEventLoop]:
    for frame in frames:
        if frame.f_globals.get("__name__") in ("asyncio.base_events", "asyncio.runners"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, asyncio.Runner):
                yield owner.get_loop()
            elif isinstance(owner, asyncio.AbstractEventLoop):
                yield owner


def _awaiting(awaited: Any) -> list[FrameType]:
    """`Task.get_stack` gives only the outermost frame of a coroutine that is suspended."""
    frames: list[FrameType] = []
    while awaited is not None:
        if type(awaited).__name__ == "async_generator_asend":
            awaited = next((each for each in gc.get_referents(awaited) if isinstance(each, AsyncGeneratorType)), None)
        if (frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "ag_frame", None)) is None:
            break
        frames.insert(0, frame)
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "ag_await", None)
    return frames


def _is_standard(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path.startswith((_STANDARD, "<frozen")) and not path.startswith(_INSTALLED)


def _depth_of_own_code(frames: list[FrameType]) -> int:
    """The app's own code, close to where the stack ends, is the likeliest to be what hangs."""
    for depth, frame in enumerate(frame for frame in frames if not _is_standard(frame)):
        is_ours = str(frame.f_globals.get("__name__")).startswith("roundsman.")
        if not (is_ours or frame.f_code.co_filename.startswith(_INSTALLED)):
            return depth
    return sys.maxsize


def _describe(stack: _Stack) -> str:
    heading, frames = stack
    return f"{heading} (most recent call first):\n{format_frames(frames[:_MOST_FRAMES])}"
