"""The triggers, as Celery tasks: `roundsman.tasks.requeue.apply_async(kwargs={"dispatch_id": ...})`.

Each returns a dict that says what it did, or why it did not.
"""

from roundsman.node.install import installed
from roundsman.settings import load_settings
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs import handlers, many, watching
from roundsman.supervisor.jobs.triggers import register

__all__ = [
    "app",
    "cancel",
    "cancel_many",
    "check",
    "compact_and_resume",
    "dismiss",
    "dismiss_many",
    "fail",
    "health_report",
    "probe",
    "requeue",
    "requeue_many",
    "resume",
    "select",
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
dismiss = register(app, handlers.dismiss)
select = register(app, many.select)
requeue_many = register(app, many.requeue_many)
cancel_many = register(app, many.cancel_many)
dismiss_many = register(app, many.dismiss_many)
health_report = register(app, handlers.health_report)

for _routine in (handlers.probe_batch, handlers.check_batch, handlers.follow_up):
    register(app, _routine, shown=False)
