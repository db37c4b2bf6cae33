"""No message, whatever its headers, properties and body, makes our code raise into Celery or hold it back."""

import json
import os
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.worker.request import Request
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kombu.message import Message

from roundsman.node import channel, faults
from roundsman.node.consumer.admission import Admission
from roundsman.node.consumer.requests import FencedRequest
from roundsman.node.context import NodeContext
from roundsman.node.policies import TaskPolicies
from roundsman.node.task.claim import CLAIM_KEY
from roundsman.store.ledger.messages import HEADER
from roundsman.store.nodes.heartbeats import Node

KNOWN = (
    *("id", "parent_id", "root_id", "eta", "expires", "retries", "group", "shadow", "timelimit", "argsrepr"),
    *("kwargsrepr", "replaced_task_nesting", "redelivered", "stamps", "compression", HEADER, CLAIM_KEY),
)
TIMES = ("2026-01-01T00:00:00", "9999-12-31T23:59:59+00:00", "0001-01-01T00:00:00+14:00", "0001-01-01", "soon")
STAMPS = ("2 0 a/b/0", "1 3 a/~b/1", "999999999 999999999 x", "0 0 //", "0 7 a//0", "1 0 a/~/0", "0 0 a/~b/0", "² 0 x")
text = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["", "\0", "\udce9", "x" * 255, "x" * 256, *TIMES, *STAMPS]
)
scalars = st.none() | st.booleans() | st.integers() | st.sampled_from([2**80, -(2**80)]) | st.floats() | text
values = st.recursive(
    scalars | st.binary(max_size=4) | st.datetimes() | st.decimals(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=4,
)
ORDINARY = json.dumps([[], {}, {}])
messages = st.fixed_dictionaries(
    {
        "headers": st.dictionaries(st.sampled_from(KNOWN) | text, values | text, max_size=4),
        "properties": st.dictionaries(st.sampled_from(["priority", "reply_to", "headers"]) | text, values, max_size=2),
        "delivery_info": st.dictionaries(st.sampled_from(["exchange", "routing_key", "redelivered"]), values | text),
        "delivery_tag": st.integers(1, 9) | text,
    },
    optional={
        "body": st.binary(max_size=8) | text | st.sampled_from(['{"args": []}', "[]", "7", "[1, 2, 3]", "[" * 5000]),
        "content_type": text,
        "content_encoding": text,
    },
)


class Fenced(FencedRequest, Request):
    pass


@pytest.fixture
def worker(store, tmp_path, monkeypatch):
    app = Celery(set_as_current=False)
    task = app.task(name="t", shared=False)(json.dumps)
    near, far = channel.pair()
    context = NodeContext(store.settings, tmp_path, channel.Channel(near), pool="solo")
    node = Node(token="n", name="n", host="h", pool="solo", broker="")
    seams = []
    monkeypatch.setattr(faults, "record", lambda seam, error: seams.append(seam))
    admission = Admission(app, context, node, TaskPolicies({"t": task}, store.settings, {}))
    yield SimpleNamespace(app=app, task=task, admission=admission, seams=seams)
    context.ledger.store.close()
    for descriptor in (near, far):
        os.close(descriptor)


def make_request(kind, worker, message):
    """Its id and arguments, or the class of the error."""
    try:
        request = kind(message, app=worker.app, task=worker.task)
    except Exception as error:
        return type(error)
    return repr((request.id, request.args, request.kwargs))


def test_every_first_delivery_reaches_celery_once_and_makes_the_request_that_it_would(worker, store):
    plain = {"properties": {}, "delivery_info": {}, "delivery_tag": "tag"}

    @settings(max_examples=600)
    @given(messages)
    @example({**plain, "headers": {"argsrepr": "\udce9"}})
    @example({**plain, "headers": {"trace": 2**80}})
    @example({**plain, "headers": {HEADER: "1 0 a/~b/0", "id": "x" * 255}})
    def admit(parts):
        def message():
            defaults = {"body": ORDINARY, "content_type": "application/json", "content_encoding": "utf-8"}
            return Message(**defaults | parts | {"headers": {"task": "t", "id": "d1"} | parts["headers"]})

        def handle(message, *_):
            made.append(make_request(Fenced, worker, message))

        made = []
        store.redis.flushdb()
        worker.admission.receive(worker.task, SimpleNamespace(), handle, message(), None, None)

        assert made == [make_request(Request, worker, message())]
        assert "ledger" not in worker.seams

    admit()
