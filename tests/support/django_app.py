"""The test fleet's app, with its results in Django's database."""

import os

import django
from django.conf import settings
from django.core.management import call_command

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["FLEET_DATABASE"], "OPTIONS": {"timeout": 0.1}}
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["django_celery_results"], USE_TZ=True)
django.setup()
call_command("migrate", verbosity=0)
django.db.connections.close_all()

from tests.support.tasks import app  # noqa: E402

__all__ = ["app"]
