"""An app whose tasks all end at the same moment. It needs the gevent pool."""

from gevent.event import Event

from tests.support.tasks.kit import app, task

arrived, everyone = [], Event()


@task("gathers", ignore_result=True)
def gathers(size):
    arrived.append(None)
    if len(arrived) == size:
        everyone.set()
    everyone.wait()


__all__ = ["app"]
