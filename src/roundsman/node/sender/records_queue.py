"""A queue of the fleet's broker, where send records wait while their sender cannot reach the ledger.

The broker has just taken their messages, and it outlives the sender. The supervisor moves the records to the ledger.
"""

from typing import Any

import msgspec
from kombu import Queue
from kombu.exceptions import KombuError

from roundsman.store.ledger.send_records import Unwritten

MOST_BYTES = 16 * 1024 * 1024
"""Of the queue, whose batches are all taken to be as large as the one that is to join them."""
_ENVELOPE_BYTES = 1024


class RecordBatch(msgspec.Struct, tag_field="format", tag=1):
    sender: str
    number: int
    """These two are as for `send_records.write`."""
    records: list[Unwritten]
    sent_at: float
    """When the first of its messages was, by the sender's clock."""


def records_queue(namespace: str) -> Queue:
    return Queue(f"{namespace}.records")


def put(app: Any, namespace: str, batch: RecordBatch, timeout: float) -> bool:
    """False if the broker is away as well, or the queue is full."""
    body, queue = msgspec.msgpack.encode(batch), records_queue(namespace)
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout"), timeout)
    connection = app.connection_for_write(connect_timeout=timeout, transport_options=timeouts)
    try:
        with connection:
            if connection.transport.driver_type not in ("redis", "amqp"):
                return False
            channel = connection.ensure_connection(max_retries=0).default_channel
            waiting = queue(channel).queue_declare().message_count
            if (waiting + 1) * (len(body) + _ENVELOPE_BYTES) > MOST_BYTES:
                return False
            content = {"content_type": "application/data", "content_encoding": "binary"}
            connection.Producer(channel).publish(body, routing_key=queue.name, delivery_mode="persistent", **content)
    except (KombuError, *connection.connection_errors, *connection.channel_errors):
        return False
    return True
