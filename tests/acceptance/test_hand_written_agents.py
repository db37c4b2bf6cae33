"""What a loop that is written by hand can rely on, on a real node."""

import pytest

from roundsman import DispatchFailed

APP = "tests.support.tasks.hand_written"


def test_saved_calls_checkpoints_compaction_and_stacks(fleet):
    """They share a test, and so a node, since each mostly waits."""
    fleet.node(slots=5, app=APP)
    charging, looping, overflowing = (fleet.send(name) for name in ("charges", "saves_and_loops", "overflows"))
    hanging = {where: fleet.send("hangs_elsewhere", where) for where in ("coroutine", "thread")}

    assert fleet.result(charging) == 7
    assert [note["receipt"] for note in fleet.notes("got")] == ["Receipt(number=7)"] * 3
    assert len(fleet.notes("charged")) == 2, "once for the task, and once for its replacement"

    assert fleet.result(overflowing) == ["context_full"]
    fleet.seen(overflowing, lambda view: (view.input_tokens, view.cost_usd) == (10, 0.25), "its cost")

    with pytest.raises(DispatchFailed, match=r"loop.*budget is spent"):
        fleet.result(looping)
    assert [(note["checkpoint"] or {}).get("attempt") for note in fleet.notes("started", looping)] == [None, 1]

    for where, sent in hanging.items():
        assert fleet.result(sent) >= 2
        frame = f"in stuck_in_a_{where}"
        fleet.seen(sent, lambda view, frame=frame: frame in (view.verdicts[0].evidence or ""), "the frame that hangs")


def test_new_work_for_a_parked_account_waits_for_the_reset(fleet):
    fleet.node(app=APP)
    limited = fleet.send("uses_account", 6)
    fleet.seen(limited, lambda view: view.attempt == 2, "it to be parked")
    new = fleet.send("uses_account")

    assert (fleet.result(limited), fleet.result(new)) == (2, 1)
    [first, _], [started] = fleet.notes("started", limited), fleet.notes("started", new)
    assert started["at"] >= first["at"] + 6
