from itertools import product
from uuid import UUID

import msgspec
import pytest

from roundsman.core.events.calls import describe_call
from roundsman.core.rules.loops import compacted, progressed
from tests.support.callers import FAILING, HOUR, NAMES, Agent, edit, rounds, shell

HEALTHY = {
    "long debugging": rounds(lambda i: [shell(f"sed -n {i}p a.py", f"line {i % 7}"), FAILING], 85),
    "edit and test, with the same failure": rounds(lambda i: [edit(f"case_{i}", f"case_{i + 1}"), FAILING]),
    "edits to indentation alone": rounds(lambda i: [edit("x", " " * i + "x"), FAILING]),
    "edits to punctuation, by shell": rounds(lambda i: [shell(f"echo 'a{'+' * i}' > pattern"), FAILING]),
    "edits to punctuation, by tool": rounds(lambda i: [("set_pattern", "a" + "+" * i, "ok"), FAILING]),
    "edits that often miss": rounds(lambda i: [edit(i, "x", ok=False), edit(i, "y"), FAILING]),
    "many edits to one file": rounds(lambda i: [edit(i, i + 1)]),
    "a silent batch of numbered files": rounds(lambda i: [shell(f"convert -strip in/{i:03}.png out/{i:03}.jpg")]),
    "a silent batch of names": [shell(f"useradd -m -s /bin/sh {name}") for name in NAMES],
    "a batch of ids": rounds(lambda i: [("delete", {"id": UUID(int=i)}, "ok")]),
    "a batch of times": rounds(lambda i: [shell(f"ffmpeg -ss 00:00:{i:02} -i a.mov -f null -")]),
    "a batch of pids": rounds(lambda i: [("kill", {"pid": 4000 + i}, "ok")]),
    "a batch of temporary files": rounds(lambda i: [shell(f"gzip /tmp/tmpab{i}x/data")]),
    "a batch of directories": [("shell", {"command": "git gc", "workdir": name}, "") for name in NAMES],
    "a batch with a fixed routine": rounds(lambda i: [("open", i, "ok"), *[(n, {}, "ok") for n in NAMES[:6]]]),
    "a batch with a fixed write": rounds(lambda i: [("fetch", i, [i]), ("write_rows", {"table": "t"}, "ok")]),
    "a grid of settings": [("run", dict(zip("abcd", bits, strict=True)), "ok") for bits in product((0, 1), repeat=4)],
    "a scan that finds nothing": rounds(lambda i: [shell(f"nc -z db {8000 + i}", "refused", ok=False)]),
    "a scan of dates": rounds(lambda i: [("flights", {"on": f"2026-03-{i + 1:02}"}, "none", False)]),
    "searches that find nothing": [shell(f"grep -rn {name} src", ok=False) for name in NAMES],
    "pages": rounds(lambda i: [("list", {"page": i}, "100 rows")]),
    "a queue being drained": rounds(lambda i: [("next_job", {}, {"id": UUID(int=i)}), ("ack", {}, "ok")]),
    "a download": rounds(lambda i: [shell("tail -1 log", f"10:00:{i:02} {i}% done")]),
    "a falling failure count": rounds(lambda i: [shell("./fix-one && pytest", f"{40 - i} failed", ok=False)]),
    "three passes over the same files": [shell(f"cat {name}", name) for name in NAMES] * 3,
    "a few retries": [shell("git push", "timed out", ok=False)] * 4 + [shell("git push", "done")],
    "the same call, with no output known": [("step", {"size": 100}, None)] * 30,
    "the same output, with no input known": [("step", None, "ok")] * 30,
    "failures of which nothing is known": [("step", None, None, False)] * 30,
    "the same test between unknown calls": [("Edit", None, None), FAILING] * 30,
}

LOOPS = {
    "the same call": ([("search", {"q": "x"}, "nothing")] * 30, 5),
    "only noise in the error changes": (
        rounds(lambda i: [shell("npm start", f"10:00:{i:02} pid {i} in /tmp/npm-{i:x}0/log ({i} ms)", ok=False)]),
        5,
    ),
    "only ids in the error change": (
        rounds(lambda i: [shell("deploy", f"attempt {i}: {UUID(int=i)} from 10.0.0.1:{40000 + i}", ok=False)]),
        5,
    ),
    "only noise in the failing call changes": (
        rounds(lambda i: [shell(f"python /tmp/tmp{i}abcd.py --at 10:00:{i:02}", "no module", ok=False)]),
        5,
    ),
    "only flags and plumbing change": (
        [shell(f"ls {flag} out{tail}", "none") for flag in ("-l", "-a", "-R") for tail in ("", " 2>&1", " || true")],
        7,
    ),
    "a query is reordered": ([("search", " ".join(NAMES[i:] + NAMES[:i]), "no results") for i in range(12)], 7),
    "edit and undo": ([edit("a", "b"), FAILING, edit("b", "a"), shell("pytest -q", "2 failed", ok=False)] * 9, 11),
    "an edit that never applies": (rounds(lambda i: [edit(f"guess {i}", "x", ok=False)]), 7),
    "a write it keeps coming back to": (rounds(lambda i: [shell(f"cat {i}", i), *[edit("a", "b")] * 3]), 12),
    "fresh thoughts between the same calls": (rounds(lambda i: [("think", f"idea {i}", ""), FAILING]), 10),
    "the same failure, with no output known": ([("connect", {"to": "db"}, None, False)] * 30, 5),
}


@pytest.mark.parametrize("pace", [0.1, 5, 600])
@pytest.mark.parametrize("work", HEALTHY)
def test_healthy_work_is_no_loop_at_any_pace(work, pace):
    assert Agent(pace).do(HEALTHY[work]).caught_at is None


@pytest.mark.parametrize("pace", [0.1, 5])
@pytest.mark.parametrize("work", LOOPS)
def test_a_loop_is_found_soon(work, pace):
    calls, expected = LOOPS[work]
    assert Agent(pace).do(calls).caught_at == expected


@pytest.mark.parametrize("length", [2, 3, 5, 12, 24])
def test_a_cycle_is_found_as_its_fourth_round_begins(length):
    assert Agent().do([shell(f"cat {i}", i) for i in range(length)] * 5).caught_at == 3 * length + 1


@pytest.mark.parametrize("calls", [[FAILING], [shell("make", "no rule", ok=False)], [edit("a", "b"), edit("b", "a")]])
def test_slow_work_that_repeats_gets_no_polling_allowance(calls):
    assert Agent(pace=180).do(calls * 8).caught_at <= 7


@pytest.mark.parametrize(
    ("pace", "calls"),
    [
        (180, [shell("ci show 7", "build 7")]),
        (180, [shell("gh pr checks", "1 pending", ok=False)]),
        (10, [shell("curl -f localhost/ready", "refused", ok=False)]),
        (5, [shell("sleep 4; ./probe", "no", ok=False)]),
        (5, [shell("sleep 9"), shell("ci show 7", "build 7")]),
        (4, [("get_job", {"id": 7}, {"state": "pending"})]),
        (60, [("connect", {"to": "db"}, "refused", False)]),
    ],
)
def test_paced_polling_is_a_loop_only_past_the_allowance(pace, calls):
    agent = Agent(pace).do(calls * (HOUR // pace // len(calls) + 3))
    assert HOUR < agent.caught_at * pace <= HOUR + 3 * pace
    assert "past the 1h allowed for polling" in agent.loop.summary


def test_a_new_answer_renews_the_allowance():
    assert Agent(60).do(rounds(lambda i: [shell("ci show", f"stage {i // 50}")], 200)).caught_at is None


def test_polling_with_no_pause_gets_no_allowance():
    assert Agent(0.1).do([("get_status", {"id": 7}, "pending")] * 9).caught_at == 5


def test_one_pause_in_each_round_is_pacing():
    agent = Agent(0.1)
    for _ in range(10):
        agent.do([("ask", name, "no") for name in NAMES]).now += 60
    assert agent.caught_at is None


def test_backing_off_is_pacing():
    agent = Agent()
    for attempt in range(12):
        agent.pace = min(0.25 * 2**attempt, 8)
        agent.call("connect", {"to": "db"}, "refused", ok=False)
    assert agent.caught_at is None


def test_the_input_may_come_with_the_start_alone():
    looping, working = Agent(), Agent()
    for index in range(9):
        looping.call(*FAILING, repeats_input=False)
        working.call(*shell(f"rm {index}", "denied", ok=False), repeats_input=False)
    assert (looping.caught_at, working.caught_at) == (5, None)
    assert looping.loop.evidence == "bash: pytest -q (failed)"


def test_subagents_do_not_repeat_each_other():
    agent = Agent()
    for name in NAMES:
        agent.call(*shell("cat README", "hello"), agent_instance_id=name)
    assert agent.caught_at is None


def test_interrupted_calls_have_no_result_to_repeat():
    agent = Agent()
    for _ in range(9):
        agent.call(*FAILING, outcome="interrupted")
    assert agent.caught_at is None


def test_an_agent_that_got_out_by_itself_is_left_alone():
    agent = Agent().do([FAILING] * 6)
    assert agent.loop.summary == "the same call failed in the same way 6 times"
    assert agent.do([edit("a", "b")]).loop is None


def test_progress_makes_repeats_work():
    agent = Agent()
    for _ in range(30):
        progressed(agent.do([FAILING] * 2).trail)
    assert agent.caught_at is None


def test_after_compaction_only_a_loop_that_resumes_counts():
    agent = Agent().do([FAILING] * 9)
    compacted(agent.trail)
    assert agent.loop is None
    assert agent.do([FAILING] * 2).loop is None
    assert agent.do([FAILING]).loop


def test_after_compaction_an_agent_may_go_round_once_to_find_its_place():
    cycle = [shell(f"cat {name}", name) for name in NAMES[:4]]
    agent = Agent().do(cycle * 4)
    compacted(agent.trail)
    assert agent.do(cycle).loop is None
    assert agent.do(cycle).loop


def test_a_cycle_with_a_compaction_in_each_round_is_found():
    agent = Agent()
    for _ in range(4):
        compacted(agent.do([shell("cat a", "a"), shell("cat b", "b")]).trail)
    assert agent.caught_at == 7


def test_text_that_repeats_is_a_loop_only_with_no_calls_between():
    talker, worker, looper = Agent(), Agent(), Agent()
    for index in range(9):
        talker.say("I will fix it now.")
        worker.do([edit(index, "x")]).say("Next file.")
        looper.do([FAILING]).say(f"Idea {index}.")
    assert (talker.caught_at, worker.caught_at, looper.caught_at) == (5, None, 9)
    assert "without calling a tool" in talker.loop.summary


def test_the_evidence_lists_the_calls_without_secrets():
    loop = Agent().do([shell("mysql -phunter2", "denied", ok=False), ("Read", {"path": "my.cnf"}, "x")] * 4).loop
    assert loop.summary == "the same 2 calls went round with the same results, 8 calls in all"
    assert loop.evidence == "bash: mysql -p*** (failed)\nRead: my.cnf"


def test_the_trail_stays_small_at_its_worst():
    calls = [shell(f"run {index} at 10:00:00 " + "long " * 40, "no", ok=False) for index in range(24)]
    agent = Agent().do(calls * 10)
    for index in range(100):
        agent.send("tool.started", tool_use_id=f"{index:040}", call=describe_call(*calls[0][:2]))
    assert agent.loop.evidence.endswith("and 20 more")
    assert len(msgspec.json.encode(agent.trail)) < 2100
