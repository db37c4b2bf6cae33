"""An agent that makes calls straight into the loop rules, and the calls that it can make."""

import msgspec

from roundsman.core.events.calls import describe_call, describe_text
from roundsman.core.events.records import Event
from roundsman.core.rules.loops import Trail, find_loop, find_suspicion, follow

HOUR = 3600
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "kite", "lark"]


class Agent:
    """Makes calls at a pace, and notes after how many a loop was first seen."""

    def __init__(self, pace=5):
        self.pace = pace
        self.trail = Trail()
        self.now = 1_800_000_000.0
        self.count = 0
        self.caught_at = None
        self.suspected_at = None

    @property
    def loop(self):
        return find_loop(self.trail, HOUR)

    def send(self, kind, **fields):
        follow(self.trail, Event(event_id="e", ts=self.now, kind=kind, **fields))
        self.trail = msgspec.json.decode(msgspec.json.encode(self.trail), type=Trail)
        if self.loop and self.caught_at is None:
            self.caught_at = self.count
        if find_suspicion(self.trail) and self.suspected_at is None:
            self.suspected_at = self.count

    def call(self, tool, given, result, ok=True, repeats_input=True, **fields):
        self.count += 1
        self.now += self.pace
        fields |= {"tool_name": tool, "tool_use_id": f"call-{self.count}"}
        self.send("tool.started", call=describe_call(tool, given), **fields)
        end = describe_call(tool, given if repeats_input else None, result, finished=True)
        self.send("tool.completed" if ok else "tool.failed", call=end, **fields)

    def say(self, text):
        self.count += 1
        self.now += self.pace
        self.send("activity", call=describe_text(text))

    def do(self, calls):
        for call in calls:
            self.call(*call)
        return self


def shell(command, result="", ok=True):
    return "bash", command, result, ok


def edit(old, new, ok=True):
    return "Edit", {"file_path": "a.py", "old": old, "new": new}, "edited" if ok else "not found", ok


def rounds(each, count=30):
    return [call for index in range(count) for call in each(index)]


FAILING = shell("pytest -q", "1 failed", ok=False)
