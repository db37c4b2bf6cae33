"""The worker's own thread and its sidecar's thread may both be through with a request at the same moment."""

import threading

import pytest
from celery import Celery
from celery.contrib.testing.mocks import TaskMessage
from celery.worker.request import Request

from roundsman.node.consumer.requests import FencedRequest


class Fenced(FencedRequest, Request):
    pass


def work(): ...


@pytest.mark.parametrize("other", ["release", "acknowledge", "reject"])
def test_a_message_is_acknowledged_once_though_two_threads_let_go_of_it(other):
    told = []

    def tell_broker(*_):
        told.append(threading.current_thread())
        if len(told) == 1:
            second.start()
            # It must be left waiting, and a thread that waits gives no sign of that.
            second.join(0.2)

    with Celery(set_as_current=False) as app:
        task = app.task(name="work", shared=False)(work)
        request = Fenced(TaskMessage("work"), app=app, task=task, on_ack=tell_broker, on_reject=tell_broker)
        second = threading.Thread(target=getattr(request, other))
        request.release()
        second.join()

    assert told == [threading.current_thread()]
