"""Loops that make no streak, the healthy work that looks most like them, and what is only suspected. Model-labelled."""

import pytest

from roundsman.core.events.calls import describe_call
from roundsman.core.rules.loops import compacted
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.stuck import judge
from roundsman.core.state.fleet import fold
from tests.support.callers import FAILING, NAMES, Agent, edit, rounds, shell
from tests.support.logs import START, Log

DENIED = "psql: error: connection to server failed: FATAL: role app is not permitted to log in"
CONNECTIONS = [
    "psql app",
    "psql -h db app",
    "psql -U app -d shop",
    "psql --dbname=shop --list",
    "psql 'host=db user=app'",
    "pg_dump shop | head",
    "psql -h db -p 5433 shop",
    "pg_restore -l backup.dump",
]
COUNTS = [
    "find src -name '*.py' | wc -l",
    "find src -type f | grep -c py",
    "find . -iname '*.py' | sort | wc -l",
    "find src lib -name '*.py' -print | awk 'END {print NR}'",
    "find /app -path '*/src/*' | uniq | wc -l",
    "find src -regex '.*py' | nl | tail -1 | cut -f1",
    "find src -maxdepth 3 -name '*.py' | sed -n '$='",
    "find ./src -not -type d | grep py | wc -l",
    "find src -follow -name '*.pyi' -o -name '*.py' | wc -l",
    "find src -size +0 | tr -d a | wc -l",
]
QUERIES = [
    "SELECT count(*) FROM orders",
    "SELECT count(id) FROM orders WHERE paid",
    "SELECT count(DISTINCT id) AS n FROM orders",
    "SELECT count(*) FROM orders o JOIN users u ON u.id = o.user",
    "SELECT sum(1) FROM orders WHERE total > 0",
    "SELECT count(*) FROM (SELECT id FROM orders) t",
    "SELECT count(*) FROM orders WHERE state IN ('a', 'b')",
]
A, B, C = shell("make", "no rule", ok=False), shell("ls build", "a.o"), shell("cat Makefile", "all: a")
NEW_ERROR = shell("cmake .", "CMake Error: the source directory has no CMakeLists.txt in it", ok=False)
TESTS_FAIL = "Written. The tests were run on the new code: 2 failed, 31 passed"


def write(content, result, ok=True, path="a.py"):
    return "write_file", {"path": path, "content": content}, result, ok


def lookup(number, result, ok=True):
    return "fetch_order", {"id": number}, result, ok


LOOPS = {
    "ever new commands, and the same long error": ([shell(each, DENIED, ok=False) for each in CONNECTIONS], 7),
    "the same, from a CLI that reports failures as successes": ([shell(each, DENIED) for each in CONNECTIONS], 7),
    "ever new commands, and the same answer": ([shell(each, "12") for each in COUNTS], 7),
    "ever new queries, and the same answer": ([("sql", each, "[(12,)]") for each in QUERIES], 7),
    "ever new code, and the same exception": (
        [
            (
                "python",
                f"print({'max(' * n}rows{')' * n})",
                "NameError: name 'rows' is not defined in this session",
                False,
            )
            for n in range(9)
        ],
        7,
    ),
    "ever new ways to look, and nothing found": ([shell(each, "") for each in COUNTS], 9),
    "one guess after another, and the same long error": (
        rounds(lambda i: [shell(f"psql -U guess{i} shop", DENIED, ok=False)]),
        12,
    ),
    "searches that all give the same page": (
        rounds(lambda i: [("web_search", {"query": f"release date {i}"}, "No results found.")]),
        12,
    ),
    "ten steps, most of them round three calls": ([shell("pwd", "/app"), A, B, C, A, B, C, A, B, C], 10),
    "two calls in no order, with a new error between": ([A, B, A, A, NEW_ERROR, B, A, B, B, A], 8),
    "two calls, with one new answer between": ([A, B, A, B, A, shell("id", "root"), B, A, B, A], 8),
    "writes that each fail in a new way": (
        rounds(lambda i: [write(f"v{i}", f"syntax error in line {i}", ok=False)]),
        8,
    ),
    "writes that fail, with new reading between": (
        rounds(lambda i: [("Read", {"path": f"{i}.py"}, f"text {i}"), edit(f"guess {i}", "x", ok=False)]),
        16,
    ),
    "writes whose tests keep failing alike": (rounds(lambda i: [write(f"v{i}", TESTS_FAIL)]), 10),
}

SILENCE = {"stdout": "", "stderr": "", "interrupted": False, "isImage": False}
HEALTHY = {
    "a silent batch": rounds(lambda i: [shell(f"gzip logs/{i}.log")]),
    "varied commands that succeed in silence": [shell(each.replace("find", "chown")) for each in COUNTS],
    "varied commands that a CLI says had no output": [
        shell(each, "(Bash completed with no output)") for each in CONNECTIONS
    ],
    "a few ways to look that find nothing": [shell(each, SILENCE) for each in COUNTS[:8]],
    "varied statements with the same acknowledgement": [
        shell(f'psql -c "{each.replace("SELECT", "INSERT INTO t SELECT")}"', "INSERT 0 1") for each in QUERIES
    ],
    "calls that a CLI drops because another failed": [
        shell(each, "<tool_use_error>Sibling tool call errored</tool_use_error>", ok=False) for each in CONNECTIONS
    ],
    "a batch whose items have the same state": rounds(lambda i: [("get_user", {"id": i}, "active")]),
    "a batch of files with the same owner": rounds(lambda i: [shell(f"stat -c %U data/{i}.csv", "root")]),
    "a batch with three questions for each item": rounds(
        lambda i: [shell(f"grep {flags} TODO {i}.py", "0") for flags in ("-c", "-ic", "-Ec")]
    ),
    "a batch that goes twice round three calls for each item": rounds(
        lambda i: [shell(f"git cherry-pick c{i}", f"picked {i}"), B, C, shell("make", "done"), B, C]
    ),
    "a batch whose items each fail in their own way, and are cleared away alike": rounds(
        lambda i: [
            lookup(i, f"ValueError: the address of order {i} has no postcode", ok=False),
            ("ack", {}, "ok"),
            ("next", {}, "ok"),
        ]
    ),
    "one remedy after another that fails anew, with the same check between": [
        call
        for each in CONNECTIONS
        for call in (shell(each, f"{each} cannot be run from this machine at all", ok=False), A)
    ],
    "scrolling a page": rounds(lambda i: [("screenshot", {}, f"picture {i}"), *[("key", "Down", "ok")] * 3]),
    "writes to many files that are refused": rounds(lambda i: [write("x", "exists", ok=False, path=f"{i}.py")]),
    "edits that often miss, and a script that works": rounds(
        lambda i: [*[edit(f"guess {i} {n}", "x", ok=False) for n in range(3)], shell(f"python fix{i}.py")]
    ),
    "writes that mend one test after another": rounds(
        lambda i: [write(f"v{i}", TESTS_FAIL.replace("2 failed", f"{40 - i // 3} failed"))]
    ),
    "many edits to a file named for failures": rounds(
        lambda i: [write(f"v{i}", "The file /app/tests/failing.py has been updated successfully.")]
    ),
    "a search for each of many names, some of them unknown": [
        ("search", {"q": f"{name} {i}"}, f"about {name}" if i == 0 else "") for i in range(3) for name in NAMES
    ],
}

NO_ORDER = "OrderNotFound: there is no such order in the shop's database"
BAD_GATEWAY = "HTTPError: the upstream server answered with a bad gateway"
SUSPECT = {
    "edits that never change what the test says": (rounds(lambda i: [edit(i, i + 1), FAILING]), 24),
    "a batch that worked, and now meets one error": (
        [lookup(0, "an order"), *rounds(lambda i: [lookup(i + 1, BAD_GATEWAY, ok=False)])],
        13,
    ),
    "a batch whose items are all missing": (rounds(lambda i: [lookup(i, NO_ORDER, ok=False)]), 12),
    "a program that gives the same long answer to anything": (
        rounds(lambda i: [shell(f"python solve.py {i}", "The solver finished, and the best score is still 17.")]),
        12,
    ),
    "scripts that are written anew and fail alike": (
        rounds(lambda i: [shell(f"echo 'v{i}' > t.py && python t.py", DENIED, ok=False)]),
        12,
    ),
}


@pytest.mark.parametrize("pace", [0.1, 5])
@pytest.mark.parametrize("work", LOOPS)
def test_calls_that_bring_nothing_new_are_a_loop(work, pace):
    calls, expected = LOOPS[work]
    assert Agent(pace).do(calls).caught_at == expected


@pytest.mark.parametrize("pace", [0.1, 5, 600])
@pytest.mark.parametrize("work", HEALTHY)
def test_work_whose_results_only_look_alike_is_left_alone_with_no_alarm(work, pace):
    agent = Agent(pace).do(HEALTHY[work])
    assert (agent.caught_at, agent.suspected_at) == (None, None)


@pytest.mark.parametrize("work", SUSPECT)
def test_what_may_be_a_batch_or_debugging_is_only_suspected(work):
    calls, expected = SUSPECT[work]
    agent = Agent().do(calls)
    assert (agent.caught_at, agent.suspected_at) == (None, expected)


def test_a_suspicion_raises_an_alarm_and_stops_nothing():
    log = Log()("dispatch.spawned", 0)
    for name, given, output, _ in SUSPECT["a program that gives the same long answer to anything"][0]:
        log.tool(name, given, output)

    judgement = judge(fold(log.events()).dispatches["d1"], Policy(), START + log.last)

    assert (log.verdicts(now=log.last), judgement.alarm.code) == ([], "same_results")
    assert "gave the same result; it is left to go on" in judgement.alarm.message


def test_the_verdict_says_how_little_was_new_and_names_the_latest_call():
    loop = Agent().do(shell(each, DENIED, ok=False) for each in CONNECTIONS).loop
    assert loop.summary == "7 of its last 8 calls gave only results that it already had"
    assert loop.evidence == "the latest was bash: pg_restore -l backup.dump (failed)"


def test_an_agent_that_learns_something_is_left_alone_again():
    agent = Agent().do(shell(each, DENIED, ok=False) for each in CONNECTIONS)
    assert agent.do([shell("cat pg_hba.conf", "local all all reject")]).loop is None


def test_after_a_compaction_the_window_must_fill_again():
    calls = [shell(each, DENIED, ok=False) for each in CONNECTIONS]
    agent = Agent().do(calls)
    compacted(agent.trail)
    assert agent.do(calls[:6]).loop is None
    assert agent.do(calls[6:]).loop


def test_waiting_in_many_ways_for_one_server_is_polling():
    calls = [shell(f"sleep 20; {each}", DENIED, ok=False) for each in CONNECTIONS]
    assert Agent(pace=20).do(calls * 3).caught_at is None


def test_subagents_that_meet_the_same_error_repeat_nothing():
    agent = Agent()
    for name, command in zip(NAMES, CONNECTIONS, strict=False):
        agent.call(*shell(command, DENIED, ok=False), agent_instance_id=name)
    assert agent.caught_at is None


def test_calls_that_were_made_at_once_could_not_learn_from_each_other():
    agent = Agent()
    for kind in ("tool.started", "tool.failed"):
        for command in CONNECTIONS:
            call = describe_call("bash", command, DENIED, finished=kind == "tool.failed")
            agent.send(kind, tool_use_id=command, call=call)
    assert agent.caught_at is None


def test_an_older_hook_that_sends_no_forms_is_judged_by_its_repeats_alone():
    agent = Agent()
    for command in CONNECTIONS * 2:
        call = describe_call("bash", command, DENIED, finished=True)
        agent.send("tool.failed", call={name: call[name] for name in call.keys() - {"form", "purpose", "answer"}})
    assert agent.caught_at is None
