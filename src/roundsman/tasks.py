"""The triggers, as Celery tasks: `roundsman.tasks.requeue.apply_async(kwargs={"dispatch_id": ...})`.

Each returns a dict that says what it did, or why it did not.
"""

from roundsman.node.install import installed
from roundsman.settings import load_settings
from roundsman.supervisor import jobs, watching
from roundsman.supervisor.app import App
from roundsman.supervisor.triggers import register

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
probe = register(app, jobs.probe)
check = register(app, jobs.check)
compact_and_resume = register(app, jobs.compact_and_resume)
requeue = register(app, jobs.requeue)
fail = register(app, jobs.fail)
suspend = register(app, jobs.suspend)
resume = register(app, jobs.resume)
stop = register(app, jobs.stop)
cancel = register(app, jobs.cancel)
health_report = register(app, jobs.health_report)

for _routine in (jobs.probe_batch, jobs.check_batch, jobs.follow_up):
    register(app, _routine, shown=False)
