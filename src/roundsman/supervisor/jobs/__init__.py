"""The supervisor's Celery tasks: probes, checks, recoveries and triggers."""
