"""The supervisor: its Celery app, scheduler, jobs and reducer process."""
