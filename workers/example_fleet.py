"""A Celery fleet under supervision, to try Roundsman with. Its tasks are those of `roundsman demo`.

With Redis and `roundsman up` running, from the repository's root:

    celery -A workers.example_fleet worker -E
    celery -A workers.example_fleet call demo.hangs
    roundsman status --follow

The others to call are demo.healthy, demo.loops, demo.crunch and demo.hopeless.
"""

import os

from celery import Celery

import roundsman

redis_url = os.environ.get("ROUNDSMAN_REDIS_URL", "redis://localhost:6379/0")

app = Celery("example_fleet", broker=redis_url, backend=redis_url, include=["roundsman.demo.tasks"])
app.conf.broker_connection_retry_on_startup = True

roundsman.install(app)
