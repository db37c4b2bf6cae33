"""The triggers, as Celery tasks: `roundsman.tasks.requeue.apply_async(kwargs={"dispatch_id": ...})`.

Each returns a dict that says what it did, or why it did not.
"""

from roundsman.node.install import installed
from roundsman.settings import load_settings
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs import handlers, watching
from roundsman.supervisor.jobs.triggers import register

__all__ = [
    "app",
    "cancel",
    "check",
    "compact_and_resume",
    "fail",
    "health_report",
    "probe",
    "requeue",
    "resume",
    "stop",
    "suspend",
    "unwatch",
    "watch",
]

app = App(lambda: installed[0] if installed else load_settings())

watch = register(app, watching.watch)
unwatch = register(app, watching.unwatch)
probe = register(app, handlers.probe)
check = register(app, handlers.check)
compact_and_resume = register(app, handlers.compact_and_resume)
requeue = register(app, handlers.requeue)
fail = register(app, handlers.fail)
suspend = register(app, handlers.suspend)
resume = register(app, handlers.resume)
stop = register(app, handlers.stop)
cancel = register(app, handlers.cancel)
health_report = register(app, handlers.health_report)

for _routine in (handlers.probe_batch, handlers.check_batch, handlers.follow_up):
    register(app, _routine, shown=False)
