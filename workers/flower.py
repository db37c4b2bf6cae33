"""Flower, on the supervisor's broker. Takes Flower's own options."""

import sys

from celery import Celery

from roundsman.tasks import app as supervisor

if __name__ == "__main__":
    Celery(broker=supervisor.broker_url, backend=supervisor.backend_cls).start(["flower", *sys.argv[1:]])
