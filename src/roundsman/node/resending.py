"""Publishes a dispatch's kept message again, as its next attempt. The supervisor does this, and without one a node."""

from typing import Any
from uuid import uuid4

from roundsman.node import celery_internals
from roundsman.store.ledger.messages import HEADER, MessageIdentity, unpack
from roundsman.store.ledger.rows import Row

RECEIPT_LIFETIME = 24 * 3600


def send(app: Any, namespace: str, row: Row, kept: bytes, queue: str | None) -> str:
    """Gives the message's delivery tag, if the broker is Redis. The app must have the fleet's transport options."""
    message, tag = unpack(kept), str(uuid4())
    message.headers[HEADER] = str(MessageIdentity.within(row.use, row.attempt, row.leg, message.headers.get("retries")))
    if row.attempt > 1 and not row.keeps_expiry:
        # It began in time, and plain Celery would have let it run on.
        message.headers["expires"] = None
    with app.pool.acquire(block=True, timeout=10) as connection:
        on_redis = connection.transport.driver_type == "redis"
        producer = connection.Producer()

        def publish() -> None:
            with celery_internals.next_delivery_tag(producer.channel, tag):
                producer.publish(
                    message.body,
                    # Straight to its queue: its exchange may lead to others too, which have had their copy.
                    exchange="" if queue else message.exchange,
                    routing_key=queue or message.routing_key,
                    headers=dict(message.headers),
                    content_type=message.content_type,
                    content_encoding=message.content_encoding,
                    compression=message.compression,
                    **message.properties,
                )

        def write_receipt() -> None:
            with producer.channel.conn_or_acquire() as client:
                client.set(receipt_key(namespace, tag), 1, ex=RECEIPT_LIFETIME)

        # Each is tried again by itself, or a receipt that failed would have the message sent twice.
        for step in (publish, write_receipt) if on_redis else (publish,):
            connection.ensure(producer, step, max_retries=2, interval_start=0, interval_step=0.2)()
    return tag if on_redis else ""


def receipt_key(namespace: str, tag: str) -> str:
    """Written to the broker just after a message. A purge leaves it; a Redis that loses the message loses it too."""
    return f"{namespace}:sent:{tag}"
