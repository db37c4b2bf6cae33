"""The quick run. `ops/test differential` is the long one."""

from collections import Counter

import pytest

from tests.differential.cases import HABITS, generate
from tests.differential.comparison import compare, differences_between
from tests.differential.outcomes import Outcome

SEED, NUMBERS = 3, range(1, 101)


@pytest.mark.filterwarnings("ignore:task_allow_error_cb_on_chord_header=False is pending deprecation")
def test_generated_canvases_run_the_same_bodies_and_give_the_same_answers(tmp_path):
    found = compare(tmp_path, SEED, NUMBERS)

    if found.differences:
        advice = (
            f"{len(found.differences)} cases differ. To run one alone, give its heading to `ops/test differential`."
        )
        pytest.fail("\n\n".join([advice, *map(str, found.differences)]), pytrace=False)
    assert found.bodies["bare"] > len(NUMBERS)


def test_the_quick_run_has_every_habit_and_every_kind_of_canvas_and_option():
    cases = [generate(SEED, number) for number in NUMBERS]
    source = "\n".join(case.source for case in cases)
    wanted = [f"replaced_by={shape}(" for shape in ("task", "chain", "group", "chord")]
    wanted += ["link(", "link_error(", "'errback'", "'sender'", "freeze()", " retries=", "autoretries=", "'raise'"]
    wanted += ["'ignore'", "'reject'", "'requeue once'", "eta=", "countdown=", "expires=-1", "ignore_result="]
    wanted += [
        "任务",
        "with spaces",
        "* 2000",
        "udce9",
        "2**70",
        "'roundsman'",
        "'pickle'",
        "'msgpack'",
        "compression=",
    ]

    assert len({case.habit for case in cases}) == len(HABITS)
    assert [each for each in wanted if each not in source] == []


@pytest.mark.parametrize(
    ("other", "finding"),
    [
        (Outcome(Counter(ship=1), {"result": "SUCCESS"}), "runs of ship: 2 bare, 1 installed"),
        (Outcome(Counter(ship=2, pay=1), {"result": "SUCCESS"}), "runs of pay: 0 bare, 1 installed"),
        (Outcome(Counter(ship=2), {"result": "PENDING"}), "result: SUCCESS bare, PENDING installed"),
        (Outcome(Counter(ship=2), {"result": "SUCCESS"}, ["TypeError"]), "KILLS THE WORKER, installed"),
    ],
)
def test_each_kind_of_difference_is_found(other, finding):
    [line] = differences_between({"bare": Outcome(Counter(ship=2), {"result": "SUCCESS"}), "installed": other})

    assert finding in line
