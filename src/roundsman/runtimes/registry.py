"""The runtimes, by the name that a row gives."""

from roundsman.runtimes.base import Runtime
from roundsman.runtimes.celery import CeleryRuntime
from roundsman.runtimes.orca import OrcaRuntime
from roundsman.runtimes.tmux import TmuxRuntime

RUNTIMES: dict[str, type[Runtime]] = {"celery": CeleryRuntime, "tmux": TmuxRuntime, "orca": OrcaRuntime}
