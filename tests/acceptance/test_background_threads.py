"""A background thread's log records are not a task's activity. Those of a thread that works for it are."""

APP = "tests.support.tasks.chattering"


def test_a_hang_is_found_beside_a_background_thread_and_work_in_other_threads_is_left_alone(fleet):
    fleet.node(slots=5, app=APP)
    fleet.noted("chattering", count=5)
    working = [fleet.send("hands_work_to", whom) for whom in ("an old pool", "an old thread", "a new thread")]
    fleet.noted("started", count=3)
    fleet.open("warm")
    hung = [fleet.send("hangs"), fleet.send("hangs_on_an_event")]

    assert [fleet.result(sent, 15) for sent in hung] == [[{"page": 7}, 2], 2]
    fleet.open()
    assert [(fleet.result(sent), fleet.reasons(sent)) for sent in working] == [(1, [])] * 3


def test_a_hung_greenlet_is_found_beside_a_background_one(fleet):
    fleet.open("warm")
    fleet.node("gevent", app=APP, env={"FLEET_SHARED": "1"})
    fleet.noted("chattering")

    assert fleet.result(fleet.send("hangs"), 15) == [{"page": 7}, 2]
