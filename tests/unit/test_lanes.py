import pytest

from tests.support.logs import Log

READ = ("tool.started", {"tool_name": "Read", "input": {"file_path": "a.py"}})
WRITE = ("tool.started", {"tool_name": "Edit", "input": {"file_path": "a.py"}})
PLAN = ("tool.started", {"tool_name": "TodoWrite"})
TEST = ("tool.started", {"tool_name": "Bash", "input": "pytest -q"})
SHELL = ("tool.started", {"tool_name": "Bash", "input": "make docs"})
HANDOFF = ("handoff.created", {})

WAYS_INTO = {
    "unknown": [("activity", {})],
    "queued": [("session.started", {})],
    "loading_context": [("context.loaded", {})],
    "planning": [("plan.created", {})],
    "working": [SHELL],
    "verifying": [TEST],
    "awaiting_review": [HANDOFF],
    "patching": [HANDOFF, WRITE],
    "blocked": [("blocker.raised", {})],
    "done": [("status.changed", {"status": "done"})],
}
EARLY = ("unknown", "queued", "loading_context")
REVIEWED = ("awaiting_review", "patching")
STAY = None


def status(word):
    return "status.changed", {"status": word}


def lane_after(*events):
    log = Log()
    for kind, fields in events:
        log(kind, **fields)
    return log.agent().lane


# An event, the lane it leads to from the lanes named, and the lane it leads to from all others.
TABLE = [
    (("session.started", {}), {"unknown": "queued"}, STAY),
    (("session.stopped", {}), {}, "done"),
    (status("waiting"), {}, "awaiting_review"),
    (status("error"), {}, "blocked"),
    (status("blocked"), {}, "blocked"),
    (status("working"), {}, "working"),
    (status("done"), {}, "done"),
    (status("idle"), {}, STAY),
    (status("unknown"), {}, STAY),
    (TEST, {}, "verifying"),
    (PLAN, dict.fromkeys((*EARLY, "planning"), "planning"), "working"),
    (
        READ,
        dict.fromkeys(EARLY, "loading_context") | dict.fromkeys(("planning", "verifying", "patching"), STAY),
        "working",
    ),
    (WRITE, dict.fromkeys(REVIEWED, "patching"), "working"),
    (SHELL, {}, "working"),
    (("tool.completed", {"tool_name": "Bash", "input": "pytest"}), {}, STAY),
    (("tool.failed", {"tool_name": "Bash"}), {}, STAY),
    (("verification.observed", {}), {}, "verifying"),
    (("test.completed", {}), {}, "verifying"),
    (("file.changed", {"paths": ["a.py"]}), dict.fromkeys(REVIEWED, "patching"), "working"),
    (("context.loaded", {}), dict.fromkeys(EARLY, "loading_context"), STAY),
    (("plan.created", {}), dict.fromkeys(EARLY, "planning"), STAY),
    (HANDOFF, {}, "awaiting_review"),
    (("blocker.raised", {}), {}, "blocked"),
    (("context.compacted", {}), {}, STAY),
    (("gate.changed", {"gate": {"name": "ci", "state": "failed"}}), {}, STAY),
    (("activity", {}), {}, STAY),
    (("dispatch.completed", {}), {}, STAY),
    (("weather.changed", {}), {}, STAY),
]


@pytest.mark.parametrize(("event", "special", "otherwise"), TABLE, ids=[str(row[0]) for row in TABLE])
def test_each_kind_moves_each_lane_as_the_table_says(event, special, otherwise):
    reached = {lane: lane_after(*way, event) for lane, way in WAYS_INTO.items()}
    assert reached == {lane: special.get(lane, otherwise) or lane for lane in WAYS_INTO}


@pytest.mark.parametrize("review", [HANDOFF, status("waiting")])
def test_an_agent_stays_reviewed_through_other_work(review):
    assert lane_after(review, SHELL, TEST, WRITE) == "patching"


@pytest.mark.parametrize(
    ("tools", "lane"),
    [
        (["TodoWrite", "create_plan", "SwitchMode"], "planning"),
        (["Read", "Grep", "Glob", "WebFetch"], "loading_context"),
        (["Write", "Edit", "Task", None], "working"),
    ],
)
def test_a_tool_is_classed_by_its_name_alone(tools, lane):
    assert {lane_after(("tool.started", {"tool_name": tool})) for tool in tools} == {lane}


@pytest.mark.parametrize(
    ("command", "lane"),
    [
        ("cd x && uv run python -m pytest", "verifying"),
        ("timeout 60 npm test", "verifying"),
        ("./gradlew test", "verifying"),
        ({"command": "ruff check ."}, "verifying"),
        ("npm run checkout", "working"),
    ],
)
def test_verification_is_recognised_as_people_type_it(command, lane):
    assert lane_after(("tool.started", {"tool_name": "bash", "input": command})) == lane
