"""The runtimes, by the name that a row gives."""

from roundsman.runtimes.base import Runtime
from roundsman.runtimes.celery import CeleryRuntime

RUNTIMES: dict[str, type[Runtime]] = {"celery": CeleryRuntime}
