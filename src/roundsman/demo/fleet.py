"""The Celery app of the demo's nodes."""

from celery import Celery

import roundsman
from roundsman.settings import load_settings

_url = load_settings().redis_url
app = Celery("demo", broker=_url, backend=_url, include=["roundsman.demo.tasks"])
app.conf.broker_connection_retry_on_startup = True

roundsman.install(app)
