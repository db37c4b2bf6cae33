"""A child that a task forks reports as the task, through nothing that it inherited from us."""

import pytest

APP = "tests.support.tasks.forking"


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_children_that_report_harm_neither_their_own_files_nor_the_parents_connection(fleet, pool):
    node = fleet.node(pool, slots=1, app=APP)

    reopening = fleet.send("child_reopens_descriptors")
    assert fleet.result(reopening) == [0, 0]
    beside = fleet.send("reports_beside_children")
    assert fleet.result(beside) == [0, 0, 0]
    assert fleet.result(fleet.send("next_step", "later")) == ["next", "later"]
    fleet.seen(reopening, lambda view: view.cost_usd == 1, "the child's report")
    fleet.seen(beside, lambda view: view.cost_usd == 4, "the reports of all four processes")
    assert "Roundsman c" not in node.output()


def test_a_childs_activity_calls_and_checkpoint_are_the_tasks(fleet):
    fleet.node(slots=4, app=APP)
    working = [fleet.send("child_works", how) for how in ("activity", "call")]
    working.append(fleet.send("child_exits_through_a_call"))
    saving = fleet.send("child_saves")
    fleet.noted("started", count=3)
    fleet.outlast(2)
    fleet.open()

    assert [(fleet.result(sent), fleet.reasons(sent)) for sent in working] == [(1, [])] * 3
    assert fleet.result(saving) == "from the child"
